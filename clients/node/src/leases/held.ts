/** What a holder gets: a lock, a reservation, or the claim of a request or a page. */

import { isPassing, messageOf } from "../errors.js";
import type { Lease } from "./lease.js";
import type { IdemReply, LimitReply, LockReply, PageReply } from "../commands/replies.js";
import type { Commands } from "../commands/commands.js";
import type { Rule, Rules } from "../commands/rules.js";
import { count } from "../values.js";

/** Leases that are renewed while your code runs. */
export class Held<Reply> {
  private watched?: AbortSignal;
  private losing?: AbortController;

  /** @internal */
  constructor(
    /** The module's answer that granted it. */
    readonly reply: Reply,
    /** @internal */ readonly leases: Lease[],
    /** @internal */ readonly cancellation: AbortSignal | undefined,
  ) {}

  /** @internal Starts the renewals. Gives those that must end before the work begins. */
  begin(askedAt: number, tell?: (outcome: "lost") => void): Promise<void>[] {
    const onLoss = (loss: Error) => {
      tell?.("lost");
      tell = undefined;
      this.losing?.abort(loss);
    };
    const confirming = [];
    for (const lease of this.leases) {
      lease.onLoss = onLoss;
      const renewing = lease.begin(askedAt);
      if (renewing) confirming.push(renewing);
    }
    return confirming;
  }

  /** Aborts when a lease is lost, or with the signal that you gave. Pass it on to your work. */
  get signal(): AbortSignal {
    // It is made on demand, since that costs about as much as the rest of a lock.
    if (!this.watched) {
      const losing = (this.losing = new AbortController());
      for (const lease of this.leases) if (lease.findLoss()) losing.abort(lease.loss);
      this.watched = this.cancellation ? AbortSignal.any([losing.signal, this.cancellation]) : losing.signal;
    }
    return this.watched;
  }

  /** Throws `LeaseLost` if a lease is lost. Unlike `signal`, it is right even after the event loop was blocked. */
  check(): void {
    for (const lease of this.leases) if (lease.findLoss()) throw lease.loss as Error;
  }
}

/** A lock that is held. End it with `await using` or `release`. */
export class Lock extends Held<LockReply> implements AsyncDisposable {
  private ending?: Promise<unknown>;

  /** Above every earlier fence of this key. Pass it to whatever the lock guards. */
  get fence(): number {
    return this.reply.fence;
  }

  /** Gives the lock back. Throws `LeaseLost` if it was not held to the end. */
  async release(): Promise<void> {
    await (this.ending ??= this.leases[0]?.release());
    this.check();
  }

  /** The same as `release`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }
}

/** Costs that are reserved, and slots that are held. End it with `await using` or `release`. */
export class Reservation extends Held<LimitReply> implements AsyncDisposable {
  private readonly realCosts = new Map<string, number>();
  private ending?: Promise<unknown>;

  /** @internal */
  constructor(
    reply: LimitReply,
    leases: Lease[],
    cancellation: AbortSignal | undefined,
    private readonly commands: Commands,
    private readonly rules: Rules,
    /** @internal Its end is no loss, since only the settlement needs it. */ readonly receiptLease: Lease,
    /** The key of the receipt. */
    readonly receipt: string,
  ) {
    super(reply, leases, cancellation);
  }

  /** The choice that was granted, if the rules have choices. */
  get choice(): string | undefined {
    return this.reply.choice;
  }

  /**
   * Notes what was really used. It is settled at the end; otherwise the reserved cost stands.
   * @param key The key of one of the limits.
   * @param realCost The cost in place of the reserved one.
   */
  report(key: string, realCost: number): void {
    if (this.ending) throw new Error("the reservation has ended, so no cost can be reported");
    if (!this.limitKeys().includes(key))
      throw new RangeError(`${JSON.stringify(key)} is not a limit that this reservation has charged`);
    this.amend(key, realCost);
  }

  /** @internal */
  limitKeys(): string[] {
    const isCharged = (rule: Rule) => rule.kind !== "LOCK" && rule.belongsTo(this.choice);
    return Object.keys(this.rules).filter((key) => isCharged(this.rules[key] as Rule));
  }

  /** @internal A handler may go on after its client has left and its slots are free. Its costs then still count. */
  amend(key: string, realCost: number): void {
    this.realCosts.set(key, Number(count("realCost", realCost)));
    if (this.ending) this.ending = this.commands.cleanup.track(this.ending.then(() => this.settle()));
  }

  /** Settles the costs and gives the slots back. Throws `LeaseLost` if one was not held to the end. */
  async release(): Promise<void> {
    this.receiptLease.stop();
    // The costs go first, so that whoever gets a slot is judged by them.
    this.ending ??= Promise.all([this.settle(), ...this.leases.map((lease) => lease.release())]);
    await this.ending;
    this.check();
  }

  private async settle(): Promise<void> {
    if (this.realCosts.size === 0 || this.reply.unchecked) return;
    const settle = () => this.commands.settle(this.receipt, Object.fromEntries(this.realCosts));
    const name = JSON.stringify(this.receipt);
    try {
      if (!(await settle()))
        this.commands.warn(`${name} ended before it was settled, so the reserved cost stands`);
    } catch (error) {
      this.commands.warn(`${name} is not settled yet: ${messageOf(error)}`);
      if (!isPassing(error)) return;
      void this.commands.cleanup.retry(this.receiptLease.leftMs, settle).then((isAnswered) => {
        if (!isAnswered) this.commands.warn(`${name} could not be settled, so the reserved cost stands`);
      });
    }
  }

  /** The same as `release`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }
}

/** The claim of a request. With `takeover`, `reply.status` is `recovered` if an earlier attempt may have done the work. */
export class RequestClaim extends Held<IdemReply> {
  /** After the work: whether duplicates will hear of it. */
  recorded = false;
  /** @internal */
  hasDoneNothing = false;
  private isKept = false;

  /** Says that the work has done nothing. However it ends, a retry then runs. */
  release(): void {
    this.hasDoneNothing = true;
  }

  /** @internal It never throws, since that would make a caller who has the result try again. */
  async commit(commands: Commands, result: string | Uint8Array | undefined): Promise<void> {
    const lease = this.leases[0] as Lease;
    const name = JSON.stringify(lease.key);
    let cause = "the claim was taken over, or its key is gone";
    try {
      this.recorded = await lease.commit({ result });
    } catch (error) {
      cause = messageOf(error);
      if (result !== undefined && !isPassing(error)) {
        commands.warn(`${name} is recorded without its result: ${cause}`);
        return this.commit(commands, undefined);
      }
    }
    if (!this.recorded) commands.warn(`${name} is done but not recorded: ${cause}`);
  }

  /** @internal The claim lapses as a dead worker's does. */
  keep(): void {
    this.isKept = true;
    this.leases[0]?.stop();
  }

  /** @internal */
  async giveBack(): Promise<void> {
    if (!this.isKept) await this.leases[0]?.release();
  }
}

/** The claim of a page. */
export class PageClaim extends Held<PageReply> {
  /** Set this after a short last page, so that only this many rows count as served. */
  rows?: number;
}
