/** What this package throws, and which errors of a Redis client become what. */

import type { IdemReply, LimitReply, LockReply, PageReply } from "./replies.js";
import type { Rules } from "./rules.js";

class NamedError extends Error {
  override name = this.constructor.name;
}

/** The module said no, so the work did not start. */
export class Refused<Reply extends { retryAfterMs: number } = { retryAfterMs: number }> extends NamedError {
  constructor(
    /** The module's answer, which says why and for how long. */
    readonly reply: Reply,
  ) {
    const status = "status" in reply ? ` as ${String(reply.status)}` : "";
    const advice = reply.retryAfterMs < 0 ? "waiting cannot help" : `retry in ${reply.retryAfterMs} ms`;
    super(`refused${status}; ${advice}`);
  }
}

/** A rule of a reservation had no room. */
export class RateLimited extends Refused<LimitReply> {
  constructor(
    reply: LimitReply,
    /** The rules that were asked for, in the order of `reply.rules`. */
    readonly rules: Rules,
  ) {
    super(reply);
  }
}
/** Another owner held the lock for the whole wait. */
export class LockRefused extends Refused<LockReply> {}
/** The request is `busy`, `unknown` or a `mismatch`. */
export class RequestRefused extends Refused<IdemReply> {}
/** The page is a `repeat`, `busy`, `ahead` or `oversize`. */
export class PageRefused extends Refused<PageReply> {}
/** The request has run, but its result could not be stored. It does not run again. */
export class ResultNotKept extends NamedError {}
/** The lease ended before the work did, so somebody else may have acted meanwhile. */
export class LeaseLost extends NamedError {}
/** Redis could not be reached, or cannot decide now. */
export class Unavailable extends NamedError {}
/** Fewer replicas than `replicas` confirmed a write in time. */
export class NotReplicated extends Unavailable {}
/** The client's own queue is full. Any caller can cause that, so it never lifts a limit. */
export class QueueFull extends Unavailable {}
/** The server has no redis-rl module, or an older one than this call needs. */
export class ModuleMissing extends NamedError {}

const OUTAGE_REPLY =
  /^(LOADING|READONLY|CLUSTERDOWN|TRYAGAIN|MASTERDOWN|OOM|NOREPLICAS|MISCONF|UNBLOCKED|BUSY|ERR max number of clients)\b/;
const OLDER_MODULE_REPLY = /^ERR (rule \d+: )?(unknown option|a rule must be)/;

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message || error.constructor.name : String(error);
}

/** Whether the server turned the client's credentials down. */
export function isLoginError(error: unknown): boolean {
  return /\b(WRONGPASS|NOAUTH)\b/.test(messageOf(error));
}

/** Whether the same call may work after a restart, a failover or a reload of the module. */
export function isPassing(error: unknown): boolean {
  return error instanceof Unavailable || error instanceof ModuleMissing;
}

export function translated(error: unknown, command: string): unknown {
  if (error instanceof NamedError || isLoginError(error)) return error;
  const text = messageOf(error);
  if (text.startsWith("ERR unknown command") || OLDER_MODULE_REPLY.test(text)) {
    const setting = command === "CL.THROTTLE" ? " cl-throttle yes" : "";
    return new ModuleMissing(
      `the server has no redis-rl, or one too old for this ${command}. Add the line ` +
        `'loadmodule /path/to/libredis_rl.so${setting}' to redis.conf, and restart the server`,
      { cause: error },
    );
  }
  if (text === "The queue is full") return new QueueFull(text, { cause: error });
  // Clients report an outage in many ways, even as a TypeError, so all but a reply counts as one.
  const isReply = /^(ReplyError|ErrorReply|SimpleError|BlobError)$/.test((error as Error).constructor.name);
  return isReply && !OUTAGE_REPLY.test(text) ? error : new Unavailable(text, { cause: error });
}
