/** Recent refusals, so that a flood on one key hardly reaches Redis. */

import type { LimitReply } from "./replies.js";
import { now } from "../timing.js";

const LONGEST_MEMORY_MS = 1_000;
const MOST_REFUSALS = 10_000;
const LONGEST_NAME = 1_024;

function aged(reply: LimitReply, ageMs: number): LimitReply {
  return {
    allowed: reply.allowed,
    limit: reply.limit,
    remaining: reply.remaining,
    retryAfterMs: reply.retryAfterMs > 0 ? Math.max(reply.retryAfterMs - ageMs, 1) : reply.retryAfterMs,
    resetAfterMs: Math.max(reply.resetAfterMs - ageMs, 0),
    rules: reply.rules.map((rule) => aged(rule, ageMs)),
    unchecked: false,
  };
}

export class Refusals {
  private readonly recent = new Map<string, { reply: LimitReply; heardAt: number; endsAt: number }>();

  recall(name: string): LimitReply | undefined {
    const found = this.recent.get(name);
    if (!found) return undefined;
    const time = now();
    if (time < found.endsAt) return aged(found.reply, Math.floor(time - found.heardAt));
    this.recent.delete(name);
    return undefined;
  }

  /** The memory counts from `askedAt`, so that it never outlasts the refusal itself. */
  note(name: string, reply: LimitReply, askedAt: number): void {
    if (reply.allowed || name.length > LONGEST_NAME) return;
    if (this.recent.size >= MOST_REFUSALS) this.recent.clear();
    const lastsMs = Math.min(reply.retryAfterMs < 0 ? Infinity : reply.retryAfterMs, LONGEST_MEMORY_MS);
    this.recent.set(name, { reply, heardAt: now(), endsAt: askedAt + lastsMs });
  }

  clear(): void {
    this.recent.clear();
  }
}
