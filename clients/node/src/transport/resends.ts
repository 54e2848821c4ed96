/** Sends calls again that have lost their inbox or met an outage: oldest first, and a few at a time. */

import { backoffMs, pause } from "../timing.js";
import type { Waiter } from "./waiter.js";

const BATCH_SIZE = 64;

export class Resends {
  // Each node has its own, so that one that is down holds up no other.
  private readonly byNode = new Map<string, Set<Waiter>>();

  add(node: string, waiter: Waiter): void {
    const known = this.byNode.get(node);
    const waiters = known ?? new Set();
    waiter.join(waiters);
    if (known) return;
    this.byNode.set(node, waiters);
    void this.drain(node, waiters);
  }

  private async drain(node: string, waiters: Set<Waiter>): Promise<void> {
    for (let rounds = 1; waiters.size > 0; rounds++) {
      // Even the first round pauses, since an inbox seems to be gone at each read while a slot moves.
      await pause(backoffMs(rounds));
      const oldestFirst = [...waiters].sort((one, other) => one.arrival - other.arrival);
      for (let at = 0; at < oldestFirst.length; at += BATCH_SIZE) {
        const batch = oldestFirst.slice(at, at + BATCH_SIZE).filter((waiter) => waiters.has(waiter));
        const wereAnswered = await Promise.all(batch.map((waiter) => waiter.resend()));
        // The node is still down, and younger calls must not be the first to find it back.
        if (batch.length > 0 && !wereAnswered.includes(true)) break;
      }
    }
    this.byNode.delete(node);
  }
}
