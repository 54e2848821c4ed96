/** Middleware for Express. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { type Answer, answerTo, type FieldOptions, send } from "./http/answers.js";
import { claim, type IdempotencyOptions, noteError, requestLimit, tokenOf } from "./http/idempotency.js";
import { limit, type RateLimitOptions } from "./http/limit.js";
import type { RL } from "./rl.js";

export type { FieldOptions, IdempotencyOptions, RateLimitOptions };

type Next = (error?: unknown) => void;
type Middleware<Request> = (request: Request, response: ServerResponse, next: Next) => void;

function middleware<Request>(
  decide: (request: Request, response: ServerResponse) => Promise<Answer | boolean>,
): Middleware<Request> {
  return (request, response, next) =>
    void decide(request, response)
      .then((outcome) => (typeof outcome === "object" ? send(response, outcome) : outcome && next()))
      .catch(next);
}

/** Reads the body, and puts it back for the body parser. */
function peekBody(request: IncomingMessage, mostBytes: number): Promise<Buffer | "large" | "gone"> {
  const { "transfer-encoding": chunked, "content-length": length } = request.headers;
  if (!chunked && !Number(length)) return Promise.resolve(Buffer.alloc(0));
  if (request.readableDidRead) throw new Error("idempotency() must come before the body parser");
  return new Promise((resolve) => {
    const chunks: Buffer[] = [];
    let readBytes = 0;
    const finish = (outcome: Buffer | "large" | "gone") => {
      request.off("readable", read).off("close", leave);
      resolve(outcome);
    };
    const leave = () => finish("gone");
    const read = () => {
      while (request.readableLength > 0)
        readBytes += (chunks[chunks.length] = request.read() as Buffer).length;
      if (readBytes > mostBytes) return finish("large");
      if (!request.complete) return;
      const body = Buffer.concat(chunks);
      // In the same tick as the last read, this keeps the stream from ending.
      request.unshift(body);
      finish(body);
    };
    if (request.destroyed) leave();
    else if (request.complete) read();
    else request.on("readable", read).on("close", leave);
  });
}

/**
 * Charges each request, adds the limit fields, and refuses with 429.
 * @param rl The library's client.
 * @param options The rules, and which of them clients see.
 */
export function rateLimit<Request extends IncomingMessage>(
  rl: RL,
  options: RateLimitOptions<Request>,
): Middleware<Request> {
  return middleware((request, response) => limit(rl, options, request, request, response));
}

/**
 * Runs each request with an `Idempotency-Key` once. Put it before the body parser, and use {@link answerErrors}.
 * @param rl The library's client.
 * @param options Who sent a request, and more.
 */
export function idempotency<Request extends IncomingMessage>(
  rl: RL,
  options: IdempotencyOptions<Request>,
): Middleware<Request> {
  const { mostBytes, tooLarge } = requestLimit(options);
  return middleware(async (request, response) => {
    const token = tokenOf(request, options.methods);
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
 * Turns the library's errors into 429, 409, 422 and 503, and tells {@link idempotency} that a handler threw.
 * Put it after the routes, and before your own error handlers.
 * @param options Which rules of a refused reservation clients see.
 */
export function answerErrors(
  options?: FieldOptions,
): (error: unknown, request: IncomingMessage, response: ServerResponse, next: Next) => void {
  return (error, _request, response, next) => {
    noteError(response, error);
    const answer = response.headersSent ? undefined : answerTo(error, response, options);
    if (answer) send(response, answer);
    else next(error);
  };
}
