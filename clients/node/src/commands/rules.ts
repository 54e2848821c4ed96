/** Rules, built from values so that a request's text can never become an option. */

import { inspect } from "node:util";
import { count, type Duration, duration, option, tenantWord, text, toMs, toWaitMs } from "../values.js";

const NEVER_WAITING = ["BAN", "FORCE", "PEEK", "SHADOW"];

/** For whom a call waits. */
export interface TenantOptions {
  /** Any text. Tenants that wait for this key share it by cost, so no backlog delays the others. One rule of a call may have it. */
  tenant?: string;
  /** The size of the tenant's share, from 1 to 1,000. The default is 1. */
  weight?: number;
}

/** What a rule takes as one of several. */
export interface RuleOptions extends TenantOptions {
  /** One word. Of the rules that have one, only those of the first choice that fits are charged. */
  choice?: string;
}

/** What all three limiters take. */
export interface LimitOptions extends RuleOptions {
  /** What the call is charged. The default is 1, and 0 only looks. */
  cost?: number;
  /** Answers as the call would, and charges nothing. */
  peek?: boolean;
  /** Charges even past the limit, for usage that you learn of afterwards. */
  force?: boolean;
  /** A refusal shuts the key for this long. */
  ban?: Duration;
  /** How long to wait for room, in order of arrival. The default is 0; `Infinity` works. */
  wait?: Duration;
  /** Never refuses. `retryAfterMs` is above 0 where it would have. Give it a key of its own. */
  shadow?: boolean;
}

/** The options of a fixed window. */
export interface FixedOptions extends LimitOptions {
  /** Windows follow the calendar of this zone, such as `"UTC"`. The window may then be `"1mo"`. */
  align?: string;
}

/** The options of a sliding window. */
export interface SlideOptions extends LimitOptions {
  /** Hits leave in steps of this length, which saves memory and can only refuse more. */
  grain?: Duration;
}

/** The options of a token bucket. */
export interface BucketOptions extends LimitOptions {
  /** How many tokens the bucket holds. The default is its limit. */
  burst?: number;
  /** Allows a call that fits within this time; sleep for `retryAfterMs` first. Not in a combined call. */
  maxDelay?: Duration;
}

/** How many may hold a lock. */
export interface SharingOptions extends TenantOptions {
  /** Lets in this many holders at once, or holders whose costs add up to this. The default is 1. */
  permits?: number;
  /** How many of the `permits` this holder takes. The default is 1. */
  cost?: number;
  /** Takes a read lock, which any number of readers share. */
  shared?: boolean;
}

/** The options of a lock that is taken together with other rules. */
export interface SlotOptions extends SharingOptions, RuleOptions {
  /** How long to wait for the lock, in order of arrival. The default is 0. */
  wait?: Duration;
}

/** One limit or lock. Make it with {@link fixed}, {@link slide}, {@link bucket} or {@link slot}. */
export class Rule {
  /** @internal What follows the key, but for `WAIT`. */
  readonly words: string[];
  /** @internal Without one, the wait of the whole call applies. */
  readonly waitMs: number | undefined;
  /** @internal */
  readonly tenant: string | undefined;
  /** @internal */
  readonly choice: string | undefined;

  /** @internal */
  constructor(
    /** @internal */ readonly kind: "FIXED" | "SLIDE" | "BUCKET" | "LOCK",
    /** @internal They have no name in them, so an option can be looked for here. */ readonly terms: string[],
    /** @internal The window or the lease. A month has no fixed length. */ readonly spanMs:
      number | undefined,
    { wait, tenant, weight, choice }: RuleOptions & { wait?: Duration },
  ) {
    this.waitMs = wait === undefined ? undefined : toWaitMs(wait);
    this.tenant = tenantWord(tenant);
    this.choice = choice;
    this.words = terms;
    if (tenant !== undefined || weight !== undefined || choice !== undefined) {
      const sharing = [...option("TENANT", this.tenant, text), ...option("WEIGHT", weight, count)];
      this.words = [...terms, ...sharing, ...option("CHOICE", choice, oneWord)];
    }
  }

  /** @internal `WAIT 0` is sent only to keep the wait of the whole call off this rule. */
  waitingWords(hasWholeWait = false): string[] {
    if (this.waitMs) return [...this.words, "WAIT", `${this.waitMs}ms`];
    const optsOut =
      hasWholeWait && this.waitMs === 0 && !NEVER_WAITING.some((word) => this.terms.includes(word));
    return optsOut ? [...this.words, "WAIT", "0ms"] : this.words;
  }

  /** @internal A lock that has a single permit. */
  get isExclusive(): boolean {
    const at = this.terms.indexOf("PERMITS");
    return this.kind === "LOCK" && (at < 0 || this.terms[at + 1] === "1");
  }

  /** @internal */
  belongsTo(choice: string | undefined): boolean {
    return this.choice === undefined || this.choice === choice;
  }

  /** The rule as the module reads it, such as `SLIDE 100 60000ms`. */
  toString(): string {
    return [this.kind, ...this.waitingWords()].join(" ");
  }
}

/** Each key and its rule. In a cluster, give the keys one hash tag. */
export type Rules = Readonly<Record<string, Rule>>;

export function entriesOf(rules: Rules): [[string, Rule], ...[string, Rule][]] {
  const [first, ...rest] = Object.entries(rules);
  if (!first) throw new RangeError("at least one rule is needed");
  for (const [key, rule] of [first, ...rest]) {
    if (rule instanceof Rule) continue;
    throw new TypeError(`the rule of ${inspect(key)} must come from fixed, slide, bucket or slot`);
  }
  return [first, ...rest];
}

function oneWord(name: string, value: string): string {
  if (/^\S+$/.test(text(name, value))) return value;
  throw new RangeError(`${name} must be one word, not ${inspect(value)}`);
}

function zone(name: string, value: string): string {
  if (/^[\w/+:-]+$/.test(text(name, value))) return value;
  throw new RangeError(`${name} must be a zone such as "UTC" or "Europe/Berlin", not ${inspect(value)}`);
}

function limiter(kind: Rule["kind"], limit: number, window: Duration, options: LimitOptions, own: string[]) {
  const isMonth = typeof window === "string" && /^1 ?mo(nth)?$/i.test(window) && own[0] === "ALIGN";
  const windowMs = isMonth ? undefined : toMs("window", window);
  const words = [count("limit", limit), windowMs ? `${windowMs}ms` : "1mo", ...own];
  if (options.cost !== undefined) words.push("COST", count("cost", options.cost));
  if (options.ban !== undefined) words.push("BAN", duration("ban", options.ban));
  if (options.peek) words.push("PEEK");
  if (options.force) words.push("FORCE");
  if (options.shadow) words.push("SHADOW");
  return new Rule(kind, words, windowMs, options);
}

/**
 * A fixed window, which starts with its first call or follows the calendar.
 * @param limit How much may be used in one window.
 * @param window The length of the window.
 * @param options The cost, the wait and the like.
 */
export function fixed(limit: number, window: Duration, options: FixedOptions = {}): Rule {
  return limiter("FIXED", limit, window, options, option("ALIGN", options.align, zone));
}

/**
 * A sliding window: a strict bound on every span of time.
 * @param limit How much may be used in any span of `window`.
 * @param window The length of the span.
 * @param options The cost, the wait and the like.
 */
export function slide(limit: number, window: Duration, options: SlideOptions = {}): Rule {
  return limiter("SLIDE", limit, window, options, option("GRAIN", options.grain, duration));
}

/**
 * A token bucket: a steady rate that allows bursts.
 * @param limit How many tokens come back in each `window`.
 * @param window The time in which `limit` tokens come back.
 * @param options The cost, the burst, the wait and the like.
 */
export function bucket(limit: number, window: Duration, options: BucketOptions = {}): Rule {
  const maxDelay = option("MAXDELAY", options.maxDelay, (_, span) => duration("maxDelay", span, 0));
  return limiter("BUCKET", limit, window, options, [...option("BURST", options.burst, count), ...maxDelay]);
}

/**
 * A `LOCK` rule: a lock or a concurrency slot, held for as long as its reservation.
 * @param lease How long the slot stays taken after its holder has died.
 * @param options How many may hold it, and the wait.
 */
export function slot(lease: Duration = "30s", options: SlotOptions = {}): Rule {
  const leaseMs = toMs("lease", lease);
  const words = [`${leaseMs}ms`];
  if (options.permits !== undefined) words.push("PERMITS", count("permits", options.permits));
  if (options.cost !== undefined) words.push("COST", count("cost", options.cost));
  if (options.shared) words.push("SHARED");
  return new Rule("LOCK", words, leaseMs, options);
}
