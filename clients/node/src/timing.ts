/** Timers that an AbortSignal can end. */

import { performance } from "node:perf_hooks";
import { NO_ANSWER } from "./errors.js";

// Node fires a longer timer at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const FEWEST_STEPS = 5;
const LONGEST_STEP_MS = 500;
const FIRST_BACKOFF_MS = 20;
const LONGEST_BACKOFF_MS = 500;

export const now = (): number => performance.now();

/** A timer that does not keep the process alive. One of over 24 days fires early. */
export function later(ms: number, action: () => void): NodeJS.Timeout {
  return setTimeout(action, Math.min(Math.ceil(ms), LONGEST_TIMER_MS)).unref();
}

// Node warns of a leak at eleven listeners, so all calls that share a signal share one listener.
const watchers = new WeakMap<AbortSignal, Set<() => void>>();

function tellWatchers(event: Event): void {
  for (const watcher of watchers.get(event.target as AbortSignal) ?? []) watcher();
}

function watch(signal: AbortSignal, watcher: () => void): void {
  const all = watchers.get(signal) ?? new Set();
  if (all.size === 0) signal.addEventListener("abort", tellWatchers);
  watchers.set(signal, all.add(watcher));
}

function unwatch(signal: AbortSignal, watcher: () => void): void {
  const all = watchers.get(signal);
  if (all?.delete(watcher) && all.size === 0) signal.removeEventListener("abort", tellWatchers);
}

/** Ends as `job` does, or with the reason of `signal`, unless what `startClock` has started ends it first. */
function race<T>(
  job: Promise<T>,
  signal: AbortSignal | undefined,
  startClock: (succeed: (value: T) => void, fail: (error: unknown) => void) => () => void,
): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    const fail = (error: unknown) => {
      stop();
      reject(error);
    };
    const succeed = (value: T) => {
      stop();
      resolve(value);
    };
    const onAbort = () => fail(signal?.reason);
    const stop = () => {
      stopClock();
      if (signal) unwatch(signal, onAbort);
    };
    const stopClock = startClock(succeed, fail);
    job.then(succeed, fail);
    if (signal?.aborted) onAbort();
    else if (signal) watch(signal, onAbort);
  });
}

/**
 * Ends as `job` does, or fails once the process has listened for `ms`.
 *
 * The time is counted in steps, and pending input is read after each. A blocked event loop thus uses up
 * one step, and cannot make a server look silent.
 */
export function answered<T>(
  job: Promise<T>,
  ms: number,
  signal?: AbortSignal,
  onStep?: () => void,
): Promise<T> {
  return race(job, signal, (_succeed, fail) => {
    const stepMs = Math.max(Math.ceil(Math.min(ms / FEWEST_STEPS, LONGEST_STEP_MS)), 1);
    let leftMs = ms;
    let reading: NodeJS.Immediate | undefined;
    const endStep = () => {
      leftMs -= stepMs;
      if (leftMs <= 0) return fail(new Error(NO_ANSWER));
      timer.refresh();
      onStep?.();
    };
    const timer = setTimeout(() => (reading = setImmediate(endStep)), stepMs);
    return () => {
      clearTimeout(timer);
      clearImmediate(reading);
    };
  });
}

export function ignore(): undefined {
  return undefined;
}

/** How long to pause after this many failures in a row. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_BACKOFF_MS * 2 ** (failures - 1), LONGEST_BACKOFF_MS);
}

/** Waits for `ms`, or until `wakeUp` comes. */
export function pause(
  ms: number,
  signal?: AbortSignal,
  wakeUp: Promise<unknown> = new Promise(ignore),
): Promise<unknown> {
  return race(wakeUp, signal, (succeed) => {
    const timer = setTimeout(succeed, Math.min(Math.ceil(ms), LONGEST_TIMER_MS));
    return () => clearTimeout(timer);
  });
}
