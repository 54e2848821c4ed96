/** The responses and fields that all libraries send. */

import type { ServerResponse } from "node:http";
import * as errors from "../errors.js";
import type { LimitReply } from "../commands/replies.js";
import type { Rule, Rules } from "../commands/rules.js";
import { offerFields } from "./fields.js";
import { linesOf } from "./response.js";

/** Why a middleware answers in the handler's place. */
export interface Refusal {
  /** The status that the library would send. It is set already, as are `Retry-After` and the limit fields. */
  readonly status: number;
  /** The text that the library would send. */
  readonly detail: string;
  /** What refused: a `RateLimited`, a `RequestRefused`, a `ResultNotKept` or an `Unavailable`. A 400 or 413 has none. */
  readonly error?: Error;
}

export interface Answer {
  status: number;
  headers: Record<string, string | string[]>;
  body: Buffer;
  /** A replay has none. */
  refusal?: Refusal;
}

/** Which fields describe the limits. */
export interface FieldOptions {
  /** The keys whose rules clients see, each with its public name. By default all are `rule1`, `rule2` and so on. */
  show?: (key: string) => string | undefined;
  /** Also sends `RateLimit` and `RateLimit-Policy`. */
  standardFields?: boolean;
}

const REQUEST_TEXTS: Record<string, string> = {
  busy: "A request with this Idempotency-Key is in progress.",
  unknown: "A request with this Idempotency-Key was interrupted, and its outcome is not known.",
  mismatch: "This Idempotency-Key was used with another request.",
};

const seconds = (ms: number) => Math.ceil(ms / 1_000);
const bounded = (value: number) => Math.min(value, 999_999_999_999_999);
const waitOf = (reply: LimitReply) => (reply.retryAfterMs < 0 ? Infinity : reply.retryAfterMs);

export function answer(status: number, detail: string, retryAfterMs = 0): Answer {
  const headers: Answer["headers"] = { "content-type": "application/json" };
  if (retryAfterMs > 0 && retryAfterMs < Infinity) headers["retry-after"] = String(seconds(retryAfterMs));
  return {
    status,
    headers,
    body: Buffer.from(`{"detail": ${JSON.stringify(detail)}}`),
    refusal: { status, detail },
  };
}

function quoted(name: string): string {
  const escape = (byte: string) => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`;
  return `"${Buffer.from(name)
    .toString("latin1")
    .replace(/[^\w.~-]/g, escape)}"`;
}

function policy(rule: Rule): string {
  if (rule.kind === "LOCK") return ';qu="concurrent-requests"';
  return rule.spanMs && !rule.terms.includes("BURST") ? `;w=${seconds(rule.spanMs)}` : "";
}

/** Sets the fields, unless a stricter set is there. Gives the wait of a refusal in ms. */
export function describeLimits(
  response: ServerResponse,
  rules: Rules,
  reply: LimitReply,
  options: FieldOptions,
): number {
  const judged = Object.entries(rules).flatMap(([key, rule], at) => {
    const own = reply.rules[at];
    if (!own || rule.terms.includes("SHADOW") || (rule.kind === "LOCK" && own.allowed)) return [];
    // A rule that refuses for longer than its call belongs to a choice that need not be waited for.
    if (waitOf(own) > waitOf(reply)) return [];
    // A holder may leave at any moment, so its lease says little.
    const retryAfterMs = own.retryAfterMs < 0 ? -1 : 1_000;
    const times = rule.kind === "LOCK" ? { retryAfterMs, resetAfterMs: 1_000 } : {};
    return [{ ...own, ...times, rule, name: options.show ? options.show(key) : `rule${at + 1}` }];
  });
  const waitMs = Math.max(0, ...judged.filter((each) => !each.allowed).map(waitOf));
  const shown = judged.filter((each) => each.name !== undefined && each.rule.belongsTo(reply.choice));
  const refusals = shown.filter((each) => !each.allowed).sort((one, other) => waitOf(other) - waitOf(one));
  const chosen = refusals[0] ?? shown.toSorted((one, other) => one.remaining - other.remaining)[0];
  if (!chosen) return waitMs;

  const resetS = seconds(Date.now() + chosen.resetAfterMs);
  const list = (parameters: (each: (typeof shown)[number]) => string) =>
    options.standardFields
      ? shown.map((each) => quoted(String(each.name)) + parameters(each)).join(", ")
      : undefined;
  const values = [
    ...[chosen.limit, chosen.remaining, resetS].map(String),
    list(
      (each) => `;r=${bounded(each.remaining)};t=${seconds(Math.min(each.resetAfterMs, waitMs || Infinity))}`,
    ),
    list((each) => `;q=${bounded(each.limit)}${policy(each.rule)}`),
  ];
  offerFields(response, values, !reply.allowed);
  return waitMs;
}

/** The answer to one of the library's errors, or nothing for any other error. */
export function answerTo(
  error: unknown,
  response: ServerResponse,
  options: FieldOptions = {},
): Answer | undefined {
  if (error instanceof errors.RateLimited) {
    return answer(429, "Too many requests.", describeLimits(response, error.rules, error.reply, options));
  }
  if (error instanceof errors.LockRefused)
    return answer(429, "busy", error.reply.retryAfterMs < 0 ? 0 : 1_000);
  if (error instanceof errors.PageRefused) {
    const { status, retryAfterMs } = error.reply;
    return answer(409, status, status === "busy" ? 1_000 : retryAfterMs);
  }
  if (error instanceof errors.RequestRefused) {
    const { status } = error.reply;
    return answer(
      status === "mismatch" ? 422 : 409,
      REQUEST_TEXTS[status] ?? status,
      status === "busy" ? 1_000 : 0,
    );
  }
  if (error instanceof errors.ResultNotKept)
    return answer(410, "This request has been carried out, but its response was not kept.");
  return error instanceof errors.Unavailable
    ? answer(503, "The service cannot take this request now.")
    : undefined;
}

/** The answer to a call that failed before the handler could start. Throws what has none. */
export function turnAway(error: unknown, response: ServerResponse, options?: FieldOptions): Answer {
  const cause =
    error instanceof errors.LeaseLost ? new errors.Unavailable(error.message, { cause: error }) : error;
  const found = answerTo(cause, response, options);
  if (!found?.refusal) throw error;
  return { ...found, refusal: { ...found.refusal, error: cause as Error } };
}

/** Sets what stays of a refusal whose response the user writes. */
export function prepare(response: ServerResponse, { status, headers }: Answer): void {
  response.statusCode = status;
  if (headers["retry-after"]) response.setHeader("retry-after", headers["retry-after"]);
}

export function send(response: ServerResponse, { status, headers, body }: Answer): void {
  // A timeout may have answered while Redis was being asked.
  if (response.headersSent) return;
  response.statusCode = status;
  for (const [name, value] of Object.entries(headers)) {
    // The cookies of outer middleware stay beside the stored ones.
    response.setHeader(
      name,
      name === "set-cookie" ? [...linesOf(response.getHeader(name)), ...linesOf(value)] : value,
    );
  }
  response.end(body);
}
