/** The commits, settlements and releases that are under way, and their retries. */

import { setImmediate as nextTurn } from "node:timers/promises";
import { isPassing } from "../errors.js";
import { ignore, later, now, pause } from "../timing.js";

// So that an outage under load does not start a loop for each call that failed. The rest lapse.
const MOST_ABANDONED = 1_024;
// A caller that has cancelled is kept no longer than this by a server that hangs.
const PATIENCE_MS = 250;
const LONGEST_CLOSING_MS = 30_000;
// By then the server has closed an inbox that could not be read, and its calls have left.
const CANCELLING_MS = 5_000;
const RETRIES_PER_LEASE = 20;
const LONGEST_PAUSE_MS = 250;

export function retryPauseMs(leaseMs: number): number {
  return Math.min(leaseMs / RETRIES_PER_LEASE, LONGEST_PAUSE_MS);
}

/** What a call may have been granted. */
export interface Grant {
  /** The same for each call that asks for this grant. */
  name: string;
  leaseMs: number;
  /** The key and the owner of a lease, as they are sent. A reservation of limiters has none. */
  lease?: [key: string, owner: string];
  /** Whether it waits for a replica also if `replicas` is not set. */
  isExclusive: boolean;
  giveBack(): Promise<boolean>;
}

export class Cleanup {
  private readonly abandoned = new Map<string, Grant>();
  private retriedCancels = 0;
  private underWay = 0;
  private onIdle = ignore as () => void;
  isStopped = false;

  /** Makes `finish` wait for a job. */
  async track<T>(job: Promise<T>): Promise<T> {
    this.underWay++;
    try {
      return await job;
    } finally {
      if (--this.underWay === 0) this.onIdle();
    }
  }

  /** Ends a wait on the server, also across a short outage. It never fails. */
  async cancel(send: () => Promise<unknown>): Promise<void> {
    try {
      await this.track(send());
    } catch (error) {
      if (!isPassing(error) || this.retriedCancels >= MOST_ABANDONED) return;
      this.retriedCancels++;
      await this.retry(CANCELLING_MS, send);
      this.retriedCancels--;
    }
  }

  /** Gives back what a failed call may have been granted. Its caller waits for `patienceMs` at most. */
  async abandon(grant: Grant, cancelling?: Promise<void>, patienceMs = PATIENCE_MS): Promise<void> {
    const mayRetry = this.abandoned.size < MOST_ABANDONED;
    this.abandoned.set(grant.name, grant);
    const isUnwanted = () => this.abandoned.get(grant.name) === grant;
    const forget = () => void (isUnwanted() && this.abandoned.delete(grant.name));
    const giveBack = async () => {
      // A call that still waits could be granted after the release.
      await cancelling;
      // A sending that was cut off may still be on its way, so a 0 is asked again.
      if (isUnwanted() && !(await grant.giveBack()) && isUnwanted()) await grant.giveBack();
    };
    const firstTry = this.track(giveBack()).then(forget, (error: unknown) => {
      if (mayRetry && isPassing(error)) void this.retry(grant.leaseMs, giveBack).then(forget);
      else forget();
    });
    await pause(patienceMs, undefined, firstTry);
  }

  /** A caller that asks again under the same name must not lose its new grant to a late release. */
  reclaim(name: string): void {
    this.abandoned.delete(name);
  }

  /** Sends again until the server has answered, or for `spanMs`. Gives whether it has answered. */
  retry(spanMs: number, send: () => Promise<unknown>): Promise<boolean> {
    const giveUpAt = now() + spanMs;
    const keepSending = async () => {
      while (now() < giveUpAt) {
        await new Promise<void>((resolve) => later(retryPauseMs(spanMs), resolve));
        if (this.isStopped) break;
        try {
          await send();
          return true;
        } catch (error) {
          if (!isPassing(error)) break;
        }
      }
      return false;
    };
    return this.track(keepSending());
  }

  /** Waits for all that is under way, and then stops the retries. Gives whether all had ended. */
  async finish(): Promise<boolean> {
    const giveUpAt = now() + LONGEST_CLOSING_MS;
    // One job can lead to the next, as a cancelled call does to its release.
    await nextTurn();
    while (this.underWay > 0 && now() < giveUpAt) {
      await new Promise<void>((resolve) => {
        const timer = later(giveUpAt - now(), resolve);
        this.onIdle = () => {
          clearTimeout(timer);
          resolve();
        };
      });
      await nextTurn();
    }
    this.isStopped = true;
    return this.underWay === 0;
  }
}
