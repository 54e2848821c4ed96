/** Giving back what was granted, or may have been, when nobody is left to hold it. */

import { isPassing } from "./errors.js";
import { retryPauseMs } from "./lease.js";
import { ignore, later, now, pause } from "./timing.js";

// So that an outage under load does not start a loop for each call. The rest lapse.
const MOST_RETRYING = 1_024;
// A caller that has cancelled is kept no longer than this by a server that hangs.
const PATIENCE_MS = 250;

export class Cleanup {
  private retrying = 0;
  isStopped = false;

  /** For a call that was cancelled or hit an outage. */
  async abandon(leaseMs: number, giveBack: () => Promise<boolean>): Promise<void> {
    const job = (async () => {
      // Until the server sees a waiter's connection close it can still grant, so a 0 is asked again.
      if (!(await giveBack())) await giveBack();
    })().catch((error: unknown) => void (isPassing(error) && this.retry(leaseMs, giveBack)));
    await pause(PATIENCE_MS, undefined, job);
  }

  /** Until it has worked, the server has answered twice, or a lease has passed. */
  async retry(leaseMs: number, giveBack: () => Promise<boolean>): Promise<void> {
    if (this.retrying >= MOST_RETRYING) return;
    this.retrying++;
    for (let answers = 0, giveUpAt = now() + leaseMs; answers < 2 && now() < giveUpAt;) {
      await new Promise<void>((resolve) => later(retryPauseMs(leaseMs), resolve));
      if (this.isStopped) break;
      await giveBack().then((wasHeld) => (answers += wasHeld ? 2 : 1), ignore);
    }
    this.retrying--;
  }
}
