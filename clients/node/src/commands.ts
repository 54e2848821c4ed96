/** A method for each command that decides, or that finishes a lease. */

import { Cleanup, type Grant } from "./cleanup.js";
import { Controls } from "./controls.js";
import { NotReplicated, Overdue, QueueFull, Unavailable } from "./errors.js";
import type { Link } from "./link.js";
import type { Cancellable, IdemOptions, TryLockOptions, TryPageOptions } from "./options.js";
import type { Refusals } from "./refusals.js";
import * as replies from "./replies.js";
import type { IdemReply, LimitReply, LockReply, PageReply } from "./replies.js";
import { bucket, entriesOf, fixed, type Rule, type Rules, sharing, slide } from "./rules.js";
import type { BucketOptions, FixedOptions, SlideOptions } from "./rules.js";
import { now } from "./timing.js";
import {
  bytes,
  count,
  type Duration,
  duration,
  flag,
  option,
  text,
  toMs,
  toWaitMs,
  type Word,
} from "./values.js";

export const LEASE_MS = 30_000;
const WARN_EVERY_MS = 1_000;
const isGrant = (reply: unknown) => Number((reply as unknown[])[0]) === 1;

/** Whether every rule that refused may still have room within its wait. */
function isHeldUp(reply: LimitReply, rules: Rule[], waitedMs: number): boolean {
  const mayPass = (rule: Rule, { allowed, retryAfterMs }: LimitReply) =>
    allowed || (retryAfterMs >= 0 && (rule.kind === "LOCK" ? 0 : retryAfterMs) < rule.waitMs - waitedMs);
  return !reply.allowed && rules.every((rule, at) => mayPass(rule, reply.rules[at] ?? reply));
}

/** The module's commands, one call each. A refusal is a reply here, and not an error. */
export class Commands extends Controls {
  /** @internal */
  readonly cleanup = new Cleanup();
  private warnedAt = -Infinity;

  /** @internal */
  constructor(
    link: Link,
    /** @internal */ readonly warn: (message: string) => void,
    private readonly allowsWhenDown: boolean,
    refusals: Refusals | undefined,
  ) {
    super(link, refusals);
  }

  private unchecked(error: unknown): LimitReply {
    if (!this.allowsWhenDown || !(error instanceof Unavailable)) throw error;
    // A flood can cause these two.
    if (error instanceof QueueFull || error instanceof Overdue) throw error;
    if (now() - this.warnedAt >= WARN_EVERY_MS) {
      this.warnedAt = now();
      this.warn(`limits go through unchecked: ${error.message}`);
    }
    return replies.UNCHECKED;
  }

  /** `name` stands for the keys and rules of a call whose refusal may be remembered. */
  private limit(
    key: string,
    rules: Rule[],
    words: (waitedMs: number) => string[],
    signal: AbortSignal | undefined,
    name: string | undefined,
  ) {
    signal?.throwIfAborted();
    if (name && rules.some((rule) => rule.waitMs > 0 || rule.words.includes("PEEK"))) name = undefined;
    return (name ? this.refusals?.recall(name) : undefined) ?? this.ask(key, rules, words, signal, name);
  }

  private async ask(
    key: string,
    rules: Rule[],
    words: (waitedMs: number) => string[],
    signal: AbortSignal | undefined,
    name: string | undefined,
  ) {
    const waitMs = Math.max(...rules.map((rule) => rule.waitMs));
    const hasLock = rules.some((rule) => rule.kind === "LOCK");
    const askedAt = name ? now() : 0;
    try {
      const reply = replies.limitReply(
        await this.link.request({
          key,
          waitMs,
          signal,
          words,
          isHeldUp: (raw, waitedMs) => isHeldUp(replies.limitReply(raw), rules, waitedMs),
          isGrant: hasLock ? isGrant : undefined,
        }),
      );
      if (name) this.refusals?.note(name, reply, askedAt);
      return reply;
    } catch (error) {
      if (hasLock || signal?.aborted) throw error;
      return this.unchecked(error);
    }
  }

  private single(key: string, rule: Rule, { signal }: Cancellable) {
    const prefixed = this.link.prefixed(key);
    const words = (waitedMs: number) => [`RL.${rule.kind}`, prefixed, ...rule.wordsAfter(waitedMs)];
    // No rule has a line feed, so two calls cannot share a name.
    return this.limit(
      prefixed,
      [rule],
      words,
      signal,
      this.refusals && `${rule.kind} ${rule.words.join(" ")}\n${key}`,
    );
  }

  private combined(head: string[], rules: Rules, { signal }: Cancellable) {
    const entries = entriesOf(rules);
    const words = (waitedMs: number) => [
      ...head,
      ...entries.flatMap(([key, rule]) => [
        this.link.prefixed(key),
        [rule.kind, ...rule.wordsAfter(waitedMs)].join(" "),
      ]),
    ];
    const name = this.refusals && head[0] === "RL.ALL" ? JSON.stringify(words(0)) : undefined;
    return this.limit(
      head[1] ?? this.link.prefixed(entries[0][0]),
      Object.values(rules),
      words,
      signal,
      name,
    );
  }

  private async claim(words: Word[], { wait, signal }: TryLockOptions | IdemOptions, isOwned: boolean) {
    const [key, waitMs] = [words[1] as string, toWaitMs(wait)];
    return this.link.request({
      key,
      waitMs,
      signal,
      words: (ms) => (ms < waitMs ? [...words, "WAIT", duration("wait", waitMs - ms)] : words),
      isHeldUp: (raw) =>
        !isGrant(raw) && (words[0] === "RL.LOCK" || replies.idemReply(raw).status === "busy"),
      isGrant: isOwned ? isGrant : undefined,
    });
  }

  /** @internal */
  protected holdOf(key: string, owner: string, lease: Duration | undefined, id?: string): Grant {
    const leaseMs = toMs("lease", lease ?? LEASE_MS);
    return { name: `${key}\n${owner}\n${id}`, leaseMs, giveBack: () => this.release(key, owner, id) };
  }

  /** @internal */
  protected chargeOf(receipt: string, ttl: Duration, rules: Rules): Grant {
    const giveBack = () =>
      this.settle(receipt, Object.fromEntries(Object.keys(rules).map((key) => [key, 0])));
    return { name: receipt, leaseMs: Math.min(toMs("ttl", ttl), LEASE_MS), giveBack };
  }

  /** The claim that a request or a page asks for, if any. */
  private claimOf(key: string, { owner, lease, peek }: IdemOptions): Grant | undefined {
    return owner === undefined || peek ? undefined : this.holdOf(key, owner, lease);
  }

  /** Gives the grant back if the call is cancelled, or if too few replicas have it. */
  private async granting<T>(
    grant: Grant | undefined,
    { signal }: Cancellable,
    ask: () => T | Promise<T>,
  ): Promise<T> {
    signal?.throwIfAborted();
    if (!grant) return ask();
    this.cleanup.reclaim(grant.name);
    try {
      return await this.cleanup.track(Promise.resolve(ask()));
    } catch (error) {
      if (error instanceof NotReplicated) await this.cleanup.abandon(grant, this.link.settings.timeoutMs);
      else if (signal?.aborted || this.link.isClosed) await this.cleanup.abandon(grant);
      throw error;
    }
  }

  /**
   * `RL.FIXED`: a fixed window, which starts with its first call or follows the calendar.
   * @param key Whose limit this is.
   * @param limit How much may be used in one window.
   * @param window The length of the window.
   * @param options The cost, the wait and the like.
   */
  async fixed(
    key: string,
    limit: number,
    window: Duration,
    options: FixedOptions & Cancellable = {},
  ): Promise<LimitReply> {
    return this.single(key, fixed(limit, window, options), options);
  }

  /**
   * `RL.SLIDE`: a strict bound on every span of time.
   * @param key Whose limit this is.
   * @param limit How much may be used in any span of `window`.
   * @param window The length of the span.
   * @param options The cost, the wait and the like.
   */
  async slide(
    key: string,
    limit: number,
    window: Duration,
    options: SlideOptions & Cancellable = {},
  ): Promise<LimitReply> {
    return this.single(key, slide(limit, window, options), options);
  }

  /**
   * `RL.BUCKET`: a steady rate that allows bursts.
   * @param key Whose limit this is.
   * @param limit How many tokens come back in each `window`.
   * @param window The time in which `limit` tokens come back.
   * @param options The cost, the burst, the wait and the like.
   */
  async bucket(
    key: string,
    limit: number,
    window: Duration,
    options: BucketOptions & Cancellable = {},
  ): Promise<LimitReply> {
    return this.single(key, bucket(limit, window, options), options);
  }

  /**
   * `RL.ALL`: charges every rule, or none.
   * @param rules Each key and its rule.
   * @param options A signal that cancels the call.
   */
  async all(rules: Rules, options: Cancellable = {}): Promise<LimitReply> {
    return this.combined(["RL.ALL"], rules, options);
  }

  /**
   * `RL.RESERVE`: as `all`, with a receipt that makes it safe to resend. Nothing is renewed.
   * @param receipt A new random key in the slot of the others. With the client's prefix, it owns the slots.
   * @param ttl How long the costs can be settled.
   * @param rules Each key and its rule.
   * @param options A signal that cancels the call.
   */
  async tryReserve(
    receipt: string,
    ttl: Duration,
    rules: Rules,
    options: Cancellable = {},
  ): Promise<LimitReply> {
    const head = ["RL.RESERVE", this.link.prefixed(receipt), duration("ttl", ttl)];
    return this.granting(this.chargeOf(receipt, ttl, rules), options, () =>
      this.combined(head, rules, options),
    );
  }

  /**
   * `RL.SETTLE`: replaces reserved costs with real ones. False if there is no such receipt.
   * @param receipt The name that `tryReserve` was given.
   * @param costs Each key and its real cost. A cost of 0 gives a slot back.
   */
  async settle(receipt: string, costs: Readonly<Record<string, number>>): Promise<boolean> {
    const words = Object.entries(costs).flatMap(([key, cost]) => [
      this.link.prefixed(key),
      count("cost", cost),
    ]);
    return Number(await this.cleanup.track(this.call("RL.SETTLE", receipt, ...words))) === 1;
  }

  /**
   * `CL.THROTTLE`, with its reply in the form of the other limiters.
   * @param key Whose limit this is.
   * @param maxBurst How many calls may come at once, less one.
   * @param rate How many calls come back in each period.
   * @param periodS The period, in seconds.
   * @param quantity What the call is charged.
   */
  async throttle(
    key: string,
    maxBurst: number,
    rate: number,
    periodS: number,
    quantity = 1,
  ): Promise<LimitReply> {
    const words = Object.entries({ maxBurst, rate, periodS, quantity }).map((named) => count(...named));
    try {
      const raw = (await this.call("CL.THROTTLE", key, ...words)) as unknown[];
      const [limited, limit, remaining, retryS = 0, resetS = 0] = raw.map(Number);
      const retryMs = limited && Math.max(retryS * 1_000, -1);
      return replies.limitReply([limited ? 0 : 1, limit, remaining, retryMs, resetS * 1_000]);
    } catch (error) {
      return this.unchecked(error);
    }
  }

  /**
   * `RL.LOCK`. Nothing is renewed.
   * @param key What is locked.
   * @param owner A random name for the holder.
   * @param lease How long the lock is held without a renewal.
   * @param options The hold's id, the wait and the like.
   */
  async tryLock(key: string, owner: string, lease: Duration, options: TryLockOptions): Promise<LockReply> {
    const words = ["RL.LOCK", this.link.prefixed(key), text("owner", owner), duration("lease", lease)];
    const ask = () =>
      this.claim([...words, "ID", text("id", options.id), ...sharing(options)], options, true);
    return replies.lockReply(await this.granting(this.holdOf(key, owner, lease, options.id), options, ask));
  }

  /**
   * `RL.IDEM`: a duplicate filter or, with `owner`, a claim to commit or release.
   * @param key The name of the request.
   * @param ttl How long duplicates are recognised.
   * @param options The owner, the fingerprint and the like.
   */
  async idem(key: string, ttl: Duration, options: IdemOptions = {}): Promise<IdemReply> {
    const { owner } = options;
    const words = [
      ...["RL.IDEM", this.link.prefixed(key), duration("ttl", ttl)],
      ...option("FINGERPRINT", options.fingerprint, bytes),
      ...option("OWNER", owner, text),
      ...option("LEASE", options.lease, duration),
      ...flag("NOTAKEOVER", options.takeover === false),
      ...flag("PEEK", options.peek),
    ];
    const ask = () => this.claim(words, options, owner !== undefined);
    return replies.idemReply(await this.granting(this.claimOf(key, options), options, ask));
  }

  /**
   * `RL.PAGE`: lets a caller fetch each row of an export once in a window.
   * @param key Whose export this is.
   * @param limit How many rows the caller asks for.
   * @param offset The first of those rows, from 0.
   * @param window How long until rows may be fetched again.
   * @param options The largest page, the owner and the like.
   */
  async tryPage(
    key: string,
    limit: number,
    offset: number,
    window: Duration,
    options: TryPageOptions,
  ): Promise<PageReply> {
    const { owner, signal } = options;
    const words = [
      ...["RL.PAGE", this.link.prefixed(key), count("limit", limit), count("offset", offset)],
      ...[duration("window", window), "MAXLIMIT", count("maxLimit", options.maxLimit)],
      ...option("OWNER", owner, text),
      ...option("LEASE", options.lease, duration),
      ...option("REPEATS", options.repeats, count),
      ...flag("ANYORDER", options.anyOrder),
      ...flag("PEEK", options.peek),
    ];
    const ask = () => this.claim(words, { signal }, owner !== undefined);
    return replies.pageReply(await this.granting(this.claimOf(key, options), options, ask));
  }

  /**
   * `RL.EXTEND`: gives the lease left in ms, or 0 if `owner` holds nothing.
   * @param key The lock, request or page.
   * @param owner Its holder.
   * @param lease How long it is to last from now, at least.
   */
  async extend(key: string, owner: string, lease: Duration): Promise<number> {
    return Number(await this.call("RL.EXTEND", key, text("owner", owner), duration("lease", lease)));
  }

  /**
   * `RL.RELEASE`. False if `owner` holds nothing, as after a release that was resent.
   * @param key The lock, request or page.
   * @param owner Its holder.
   * @param id Of a lock, the hold to drop. The default is the newest.
   */
  async release(key: string, owner: string, id?: string): Promise<boolean> {
    const releasing = this.call("RL.RELEASE", key, text("owner", owner), ...option("ID", id, text));
    return Number(await this.cleanup.track(releasing)) === 1;
  }

  /**
   * `RL.COMMIT`. False if `owner` holds nothing.
   * @param key The request or page.
   * @param owner Its holder.
   * @param outcome What is recorded.
   * @param outcome.result Of a request, what duplicates get.
   * @param outcome.rows Of a page, how many of its rows were served. The default is all.
   */
  async commit(
    key: string,
    owner: string,
    outcome: { result?: string | Uint8Array; rows?: number } = {},
  ): Promise<boolean> {
    const prefixed = this.link.prefixed(key);
    const extra = [...option("RESULT", outcome.result, bytes), ...option("ROWS", outcome.rows, count)];
    const words = ["RL.COMMIT", prefixed, text("owner", owner), ...extra];
    const isDone = (reply: unknown) => Number(reply) === 1;
    try {
      const committing = this.link.request({ key: prefixed, waitMs: 0, words: () => words, isGrant: isDone });
      return isDone(await this.cleanup.track(committing));
    } catch (error) {
      if (!(error instanceof NotReplicated)) throw error;
      this.warn(`a failover could lose the commit of ${JSON.stringify(key)}: ${error.message}`);
      return true;
    }
  }
}
