/** The limit middleware, apart from any framework. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { messageOf, RateLimited } from "../errors.js";
import type { RL } from "../rl.js";
import type { Rules } from "../commands/rules.js";
import { type Answer, describeLimits, type FieldOptions, turnAway } from "./answers.js";
import { noteNotStarted } from "./idempotency.js";
import { attachReservation } from "./reservations.js";
import { delayEnd, isGone } from "./response.js";

/** The settings of the limit middleware. */
export interface RateLimitOptions<Request> extends FieldOptions {
  /** Gives a request's keys and their rules. All are charged or none; with no rules, it passes. */
  rules: (request: Request) => Rules | undefined | Promise<Rules | undefined>;
  /** Lets the handler report real costs through `reservationOf(request)`. It costs a receipt in Redis. */
  reserve?: boolean;
}

/** Gives an answer in the handler's place, or whether the handler is to run. */
export async function limit<Request extends object>(
  rl: RL,
  options: RateLimitOptions<Request> & { onRefusal?: unknown },
  request: Request,
  raw: IncomingMessage,
  response: ServerResponse,
): Promise<Answer | boolean> {
  const outcome = await decide(rl, options, request, raw, response);
  if (outcome === true) return true;
  // The user's own refusal can have any status, and must not be stored as the handler's response.
  if (outcome === false || outcome.status === 503 || options.onRefusal) noteNotStarted(response);
  return outcome;
}

async function decide<Request extends object>(
  rl: RL,
  options: RateLimitOptions<Request>,
  request: Request,
  { method, headers }: IncomingMessage,
  response: ServerResponse,
): Promise<Answer | boolean> {
  if (method === "OPTIONS" && headers.origin && headers["access-control-request-method"]) return true;
  const rules = (await options.rules(request)) ?? {};
  const each = Object.values(rules);
  if (each.length === 0) return true;
  const mustReserve = options.reserve || each.some((rule) => rule.kind === "LOCK");
  const leaving =
    mustReserve || each.some((rule) => Boolean(rule.waitMs)) ? new AbortController() : undefined;
  const signal = leaving?.signal;
  if (leaving && isGone(response)) return false;
  if (leaving) response.once("close", () => leaving.abort());
  try {
    const reservation = mustReserve ? await rl.reserve(rules, { signal }) : undefined;
    if (reservation) {
      const free = () => reservation.release().catch((error: unknown) => rl.warn(messageOf(error)));
      if (signal?.aborted) return await free().then(() => false);
      if (options.reserve) attachReservation(request, reservation);
      response.once("close", () => void free());
      // Otherwise the client's next request could find the slot still taken, or the cost not settled.
      delayEnd(response, free);
    }
    const reply = reservation?.reply ?? (await rl.all(rules, { signal }));
    if (!reply.allowed) return turnAway(new RateLimited(reply, rules), response, options);
    describeLimits(response, rules, reply, options);
    return true;
  } catch (error) {
    return signal?.aborted ? false : turnAway(error, response, options);
  }
}
