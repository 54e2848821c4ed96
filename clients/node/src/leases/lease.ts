/** A lease that is renewed in the background, and tells its holder of a loss. */

import type { Commands } from "../commands/commands.js";
import { isPassing, LeaseLost, messageOf } from "../errors.js";
import { newCall } from "../transport/link.js";
import { retryPauseMs } from "../transport/cleanup.js";
import { later, now, pause } from "../timing.js";
import { option, text } from "../values.js";

const RENEWALS_PER_LEASE = 3;

interface Outcome {
  result?: string | Uint8Array;
  rows?: number;
}

/** One owner's hold on one key. */
export class Lease {
  // On this machine's clock, counted from before the call that confirmed it was sent.
  private confirmedUntil = 0;
  private isOver = false;
  private renewal?: NodeJS.Timeout;
  private watchdog?: NodeJS.Timeout;
  /** A page's claim ends with its window, which is no loss. */
  windowEndsAt = Infinity;
  loss?: LeaseLost;
  onLoss?: (loss: LeaseLost) => void;

  constructor(
    private readonly commands: Commands,
    readonly key: string,
    readonly owner: string,
    readonly leaseMs: number,
    readonly id?: string,
  ) {}

  /** Whether it has been granted, and is neither lost nor ended. */
  get isHeld(): boolean {
    return !this.isOver && !this.findLoss();
  }

  get leftMs(): number {
    return this.confirmedUntil - now();
  }

  /** The lease began after `askedAt`. If that was long ago, it must be confirmed before the work. */
  begin(askedAt: number): Promise<void> | undefined {
    this.confirmedUntil = askedAt + this.leaseMs;
    const dueInMs = askedAt + this.leaseMs / RENEWALS_PER_LEASE - now();
    if (dueInMs <= 0) return this.renew();
    this.renewal = later(dueInMs, () => void this.renewWatched());
    return undefined;
  }

  private async renewWatched(): Promise<void> {
    // Apart from the renewal, which may hang just when it matters.
    clearTimeout(this.watchdog);
    this.watch();
    await this.renew();
  }

  private watch(): void {
    const leftMs = this.confirmedUntil - now();
    if (leftMs > 0) this.watchdog = later(leftMs, () => this.watch());
    else this.lose();
  }

  private async renew(): Promise<void> {
    const [askedAt, key, thirdMs] = [
      now(),
      this.commands.link.prefixed(this.key),
      this.leaseMs / RENEWALS_PER_LEASE,
    ];
    let nextInMs = retryPauseMs(this.leaseMs);
    try {
      const words = ["RL.EXTEND", key, this.owner, `${this.leaseMs}ms`];
      const leftMs = Number(await this.commands.transport.renew(key, words, thirdMs));
      if (this.isOver) return;
      if (leftMs === 0) return this.lose();
      const isCutByWindow = leftMs < this.leaseMs && this.windowEndsAt < Infinity;
      this.confirmedUntil = Math.max(askedAt + leftMs, isCutByWindow ? this.windowEndsAt : 0);
      nextInMs = askedAt + thirdMs - now();
    } catch {
      // No error ends the renewing. The watchdog reports a lease that has run out.
    }
    if (this.isOver || (this.loss && this.commands.link.isClosed)) return;
    this.renewal = later(nextInMs, () => void this.renewWatched());
  }

  lose(): void {
    if (this.loss || now() >= this.windowEndsAt) return;
    this.loss = new LeaseLost(`the lease on ${JSON.stringify(this.key)} ended before the work did`);
    this.onLoss?.(this.loss);
  }

  /** Looks at the clock too, since no timer fires while the event loop is blocked. */
  findLoss(): LeaseLost | undefined {
    if (!this.isOver && now() >= this.confirmedUntil) this.lose();
    return this.loss;
  }

  stop(): void {
    this.isOver = true;
    clearTimeout(this.renewal);
    clearTimeout(this.watchdog);
  }

  /** An answer of 0 is a loss, unless the call was resent while the lease was still confirmed. */
  private judge(wasHeld: boolean, isCertain: boolean, askedAt: number): void {
    if (!wasHeld && (isCertain || askedAt >= this.confirmedUntil)) this.lose();
  }

  async release(): Promise<void> {
    this.stop();
    const [askedAt, key] = [now(), this.commands.link.prefixed(this.key)];
    const words = ["RL.RELEASE", key, this.owner, ...option("ID", this.id, text)];
    const call = newCall(key, words);
    try {
      const reply = await this.commands.cleanup.track(this.commands.link.sendCall(call));
      this.judge(Number(reply) === 1, call.sends <= 1, askedAt);
    } catch (error) {
      this.judge(false, false, askedAt);
      this.commands.warn(`${JSON.stringify(this.key)} is not released yet: ${messageOf(error)}`);
      if (isPassing(error)) void this.commands.cleanup.retry(this.leaseMs, () => this.giveBack());
    }
  }

  private giveBack(): Promise<boolean> {
    return this.commands.release(this.key, this.owner, this.id);
  }

  /** The work is done, so this outlasts a restart or a failover for as long as the lease. */
  commit(outcome: Outcome): Promise<boolean> {
    this.stop();
    return this.commands.cleanup.track(this.keepCommitting(outcome));
  }

  private async keepCommitting(outcome: Outcome): Promise<boolean> {
    const askedAt = now();
    for (let isResent = false; ; isResent = true) {
      try {
        const wasHeld = await this.commands.sendCommit(
          this.key,
          this.owner,
          outcome,
          this.windowEndsAt === Infinity,
        );
        this.judge(wasHeld, !isResent, askedAt);
        return wasHeld;
      } catch (error) {
        if (now() >= this.confirmedUntil) this.lose();
        if (!isPassing(error) || now() >= this.confirmedUntil || this.commands.cleanup.isStopped) throw error;
        await pause(retryPauseMs(this.leaseMs));
      }
    }
  }
}
