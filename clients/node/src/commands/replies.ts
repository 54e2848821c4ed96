/** The commands' replies. */

/** What every deciding command answers. */
export interface Decision {
  /** Whether the caller may go ahead. */
  readonly allowed: boolean;
  /** How long until the same call could pass, or -1 if waiting cannot help. */
  readonly retryAfterMs: number;
}

/** The answer of a limiter, or of the rule that decided a combined call. */
export interface LimitReply extends Decision {
  /** The limit in force, or a lock's permits. */
  readonly limit: number;
  /** What is left of the limit. */
  readonly remaining: number;
  /** How long until nothing is used. For a lock it is the lease. */
  readonly resetAfterMs: number;
  /** Of a combined call: the reply of each rule, in order. */
  readonly rules: readonly LimitReply[];
  /** Of a `slot` rule: its fence, or 0 if the call was refused. */
  readonly fence?: number;
  /** The choice that was granted, if the rules have choices. An unchecked reply has the first. */
  readonly choice?: string;
  /** Redis was down and `whenDown` is `"allow"`. The numbers are then 0. */
  readonly unchecked: boolean;
}

/** The answer of `RL.LOCK`. */
export interface LockReply extends Decision {
  /** Higher than every earlier fence of this key, or 0 after a refusal. */
  readonly fence: number;
  /** How many holds this owner has. */
  readonly holds: number;
  /** How long the lease lasts. */
  readonly leaseMs: number;
}

/** The answer of `RL.IDEM`. */
export interface IdemReply extends Decision {
  /** `recovered` means that an earlier attempt may have done the work. */
  readonly status: "new" | "recovered" | "busy" | "done" | "mismatch" | "unknown";
  /** The number of the attempt, from 1. */
  readonly attempt: number;
  /** With `done`: what was committed, if anything. */
  readonly result: Buffer | null;
}

/** The answer of `RL.PAGE`. */
export interface PageReply extends Decision {
  /** Why the page was refused, or `ok`. */
  readonly status: "ok" | "repeat" | "busy" | "ahead" | "oversize";
  /** The number of the page, from 1. */
  readonly page: number;
  /** The lowest row that has not been served. */
  readonly nextOffset: number;
  /** How long until the export starts again at row 0. */
  readonly resetAfterMs: number;
}

/** What `RL.INFO` says of a key, under the module's own field names. */
export interface Info {
  [field: string]: string | number | null | Info | Info[];
}

const NO_RULES: readonly LimitReply[] = Object.freeze([]);

export const UNCHECKED: LimitReply = Object.freeze({ ...limitReply([1, 0, 0, 0, 0]), unchecked: true });

// Each number goes through Number, since a client may be set to give them as text.
export function limitReply(raw: unknown): LimitReply {
  const [allowed, limit, remaining, retryAfterMs, resetAfterMs, last, choice] = raw as unknown[];
  const reply = {
    allowed: Number(allowed) === 1,
    limit: Number(limit),
    remaining: Number(remaining),
    retryAfterMs: Number(retryAfterMs),
    resetAfterMs: Number(resetAfterMs),
    rules: Array.isArray(last) ? last.map(limitReply) : NO_RULES,
    unchecked: false,
  };
  if (choice) return { ...reply, choice: (choice as Buffer).toString() };
  return last === undefined || Array.isArray(last) ? reply : { ...reply, fence: Number(last) };
}

export function lockReply(raw: unknown): LockReply {
  const [granted, fence = 0, holds = 0, ms = 0] = (raw as unknown[]).map(Number);
  return { allowed: granted === 1, fence, holds, leaseMs: granted ? ms : 0, retryAfterMs: granted ? 0 : ms };
}

export function idemReply(raw: unknown): IdemReply {
  const [proceed, status, attempt, retryAfterMs, result] = raw as unknown[];
  return {
    allowed: Number(proceed) === 1,
    status: String(status) as IdemReply["status"],
    attempt: Number(attempt),
    retryAfterMs: Number(retryAfterMs),
    result: result as Buffer | null,
  };
}

export function pageReply(raw: unknown): PageReply {
  const [allowed, status, page, nextOffset, retryAfterMs, resetAfterMs] = raw as unknown[];
  return {
    allowed: Number(allowed) === 1,
    status: String(status) as PageReply["status"],
    page: Number(page),
    nextOffset: Number(nextOffset),
    retryAfterMs: Number(retryAfterMs),
    resetAfterMs: Number(resetAfterMs),
  };
}

/** A map comes as a flat list or as an object, depending on the client's settings. */
export function infoReply(raw: unknown): Info {
  const flat: unknown[] = Array.isArray(raw) ? raw : Object.entries(raw as object).flat();
  const info: Info = {};
  for (let at = 0; at < flat.length; at += 2) {
    const [name, value] = [String(flat[at]), flat[at + 1]];
    // Only its name tells a flat map from a list of maps.
    if (name === "override") info[name] = infoReply(value);
    else if (Array.isArray(value)) info[name] = value.map(infoReply);
    else info[name] = Buffer.isBuffer(value) ? value.toString() : (value as number | null);
  }
  return info;
}
