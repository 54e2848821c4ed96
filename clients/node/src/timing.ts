/** Timers that an AbortSignal can end. */

import { performance } from "node:perf_hooks";

// Node fires a longer timer at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const now = (): number => performance.now();

/** A timer that does not keep the process alive. One of over 24 days fires early. */
export function later(ms: number, action: () => void): NodeJS.Timeout {
  return setTimeout(action, Math.min(Math.ceil(ms), LONGEST_TIMER_MS)).unref();
}

/** Ends as `job` does, or as `onLate` does after `ms`, or with the reason of `signal`. */
export function within<T>(job: Promise<T>, ms: number, signal: AbortSignal | undefined, onLate: () => T) {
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
      clearTimeout(timer);
      signal?.removeEventListener("abort", onAbort);
    };
    const timer = setTimeout(
      () => void Promise.resolve().then(onLate).then(succeed, fail),
      Math.min(Math.ceil(ms), LONGEST_TIMER_MS),
    );
    job.then(succeed, fail);
    if (signal?.aborted) onAbort();
    else signal?.addEventListener("abort", onAbort);
  });
}

export function ignore(): undefined {
  return undefined;
}

/** Waits for `ms`, or until `wakeUp` comes. */
export async function pause(ms: number, signal?: AbortSignal, wakeUp = new Promise<void>(ignore)) {
  await within(wakeUp, ms, signal, ignore);
}
