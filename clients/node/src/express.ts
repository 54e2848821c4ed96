/** Middleware for Express. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { type Answer, answerTo, type FieldOptions, prepare, type Refusal, send } from "./http/answers.js";
import { peekBody } from "./http/body.js";
import { claim, type IdempotencyOptions, requestLimit, tokenOf } from "./http/idempotency.js";
import { limit, type RateLimitOptions } from "./http/limit.js";
import type { RL } from "./rl.js";

export { claimOf, type IdempotencyClaim } from "./http/idempotency.js";
export { type RequestReservation, reservationOf } from "./http/reservations.js";
export type { FieldOptions, IdempotencyOptions, RateLimitOptions, Refusal };

/** How a middleware refuses. */
export interface RefusalOptions<Request, Response> {
  /** Writes the response to a refused request, in place of the library's `{"detail": ...}`. */
  onRefusal?: (request: Request, response: Response, refusal: Refusal) => unknown;
}

type Next = (error?: unknown) => void;
type Middleware<Request, Response> = (request: Request, response: Response, next: Next) => void;

function middleware<Request extends IncomingMessage, Response extends ServerResponse = ServerResponse>(
  { onRefusal }: RefusalOptions<Request, Response>,
  decide: (request: Request, response: ServerResponse) => Promise<Answer | boolean>,
): Middleware<Request, Response> {
  return (request, response, next) => {
    const wasReadable = request.readable;
    const goOn = () => {
      // serverless-express marks a body as read one tick after it came, and the body parser would then skip it.
      if (wasReadable && !request.readable) request.readable = true;
      next();
    };
    const respond = (answer: Answer) => {
      if (!onRefusal || !answer.refusal || response.headersSent) return send(response, answer);
      prepare(response, answer);
      return onRefusal(request, response, answer.refusal);
    };
    decide(request, response)
      .then((outcome) => (typeof outcome === "object" ? respond(outcome) : outcome && goOn()))
      .catch(next);
  };
}

/**
 * Charges each request, adds the limit fields, and refuses with 429.
 * @param rl The library's client.
 * @param options The rules, and which of them clients see.
 */
export function rateLimit<Request extends IncomingMessage, Response extends ServerResponse = ServerResponse>(
  rl: RL,
  options: RateLimitOptions<Request> & RefusalOptions<Request, Response>,
): Middleware<Request, Response> {
  return middleware(options, (request, response) => limit(rl, options, request, request, response));
}

/**
 * Runs each request with an `Idempotency-Key` once. Put it before the body parser.
 * @param rl The library's client.
 * @param options Who sent a request, and more.
 */
export function idempotency<
  Request extends IncomingMessage,
  Response extends ServerResponse = ServerResponse,
>(
  rl: RL,
  options: IdempotencyOptions<Request> & RefusalOptions<Request, Response>,
): Middleware<Request, Response> {
  const { mostBytes, tooLarge } = requestLimit(options);
  return middleware(options, async (request, response) => {
    const token = tokenOf(request, options);
    if (typeof token !== "string") return token ?? true;
    const body = await peekBody(request, mostBytes);
    if (body === "gone") return false;
    if (body === "large") return (request.resume(), tooLarge);
    const url = (request as { originalUrl?: string }).originalUrl ?? String(request.url);
    return claim(rl, options, {
      request,
      raw: request,
      response,
      url,
      token,
      body,
      outerHeaders: response.getHeaders(),
    });
  });
}

/**
 * Turns the library's errors into 429, 409, 422 and 503.
 * Put it after the routes, and before your own error handlers.
 * @param options Which rules of a refused reservation clients see.
 */
export function answerErrors(
  options?: FieldOptions,
): (error: unknown, request: IncomingMessage, response: ServerResponse, next: Next) => void {
  return (error, _request, response, next) => {
    const answer = response.headersSent ? undefined : answerTo(error, response, options);
    if (answer) send(response, answer);
    else next(error);
  };
}
