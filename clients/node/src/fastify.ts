/** Plugins for Fastify. */

import { Readable } from "node:stream";
// eslint-disable-next-line @typescript-eslint/ban-ts-comment -- Only this form stays in the declarations.
/** @ts-ignore A linked clone cannot see the application's Fastify, and these types are then `any`. */
import type { FastifyPluginAsync, FastifyReply, FastifyRequest } from "fastify";
import type { FastifyInstance, RequestPayload } from "fastify";
import { type Answer, answerTo, type FieldOptions, prepare, type Refusal, send } from "./http/answers.js";
import { peekBody } from "./http/body.js";
import { claim, type IdempotencyOptions, requestLimit, tokenOf } from "./http/idempotency.js";
import { limit, type RateLimitOptions } from "./http/limit.js";
import type { RL } from "./rl.js";

export { claimOf, type IdempotencyClaim } from "./http/idempotency.js";
export { type RequestReservation, reservationOf } from "./http/reservations.js";
export type { FieldOptions, IdempotencyOptions, RateLimitOptions, Refusal };

/** How a plugin refuses. */
export interface RefusalOptions {
  /** Answers a refused request as a handler does, in place of the library's `{"detail": ...}`: return a body, or send one. */
  onRefusal?: (request: FastifyRequest, reply: FastifyReply, refusal: Refusal) => unknown;
}

/** When the limit plugin runs. */
export interface HookOptions {
  /** The default, `preParsing`, follows all `onRequest` hooks. Within one phase, hooks run in the order of registering. */
  hook?: "onRequest" | "preParsing" | "preValidation" | "preHandler";
}

const HOOKS = ["onRequest", "preParsing", "preValidation", "preHandler"];

/** The mark makes a plugin's hooks apply to the scope that registers it. */
function plugin(install: (app: FastifyInstance) => unknown): FastifyPluginAsync {
  return Object.assign(async (app: FastifyInstance) => void install(app), {
    [Symbol.for("skip-override")]: true,
  });
}

/** A stream in the place of `payload`, whose length on the wire Fastify compares with Content-Length. */
function bytesOf(chunks: Readable | [], payload: RequestPayload): RequestPayload {
  const stream = Readable.from(chunks, { objectMode: false });
  return Object.defineProperty(stream, "receivedEncodedLength", { get: () => payload.receivedEncodedLength });
}

function carryOut(reply: FastifyReply, outcome: Answer | boolean): FastifyReply | undefined {
  if (outcome === true) return undefined;
  // A timeout may have answered while Redis was being asked.
  if (outcome === false || reply.sent) return void reply.hijack();
  if (!outcome.headers["idempotent-replayed"])
    return reply.code(outcome.status).headers(outcome.headers).send(outcome.body);
  // A stored response has been through the onSend hooks already.
  reply.hijack();
  for (const [name, value] of Object.entries(reply.getHeaders())) {
    if (value !== undefined) reply.raw.setHeader(name, value);
  }
  send(reply.raw, outcome);
  return undefined;
}

/** As `carryOut`, but a refusal goes to the user's function if there is one. */
async function respond(reply: FastifyReply, outcome: Answer | boolean, { onRefusal }: RefusalOptions) {
  if (typeof outcome === "boolean" || !outcome.refusal || !onRefusal || reply.sent)
    return carryOut(reply, outcome);
  prepare(reply.raw, outcome);
  const body = await onRefusal(reply.request, reply.code(outcome.status), outcome.refusal);
  // Awaiting a reply waits until it is sent, and only then does Fastify skip the handler.
  return body === undefined ? reply : reply.send(body);
}

/**
 * Charges each request, adds the limit fields, and refuses with 429.
 * @param rl The library's client.
 * @param options The rules, which of them clients see, and Fastify's phase.
 */
export function rateLimit(
  rl: RL,
  options: RateLimitOptions<FastifyRequest> & RefusalOptions & HookOptions,
): FastifyPluginAsync {
  const { hook = "preParsing" } = options;
  if (!HOOKS.includes(hook)) throw new RangeError(`hook must be one of ${HOOKS.join(", ")}, not ${hook}`);
  const guard = (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => {
    limit(rl, options, request, request.raw, reply.raw)
      .then((outcome) => (outcome === true ? done() : respond(reply, outcome, options)))
      .catch(done);
  };
  return plugin((app) => {
    if (hook === "preParsing")
      app.addHook(hook, (request, reply, _payload, done) => guard(request, reply, done));
    // The other three have one signature, but Fastify's types take no union of their names.
    else app.addHook(hook as "onRequest", guard);
  });
}

/**
 * Runs each request with an `Idempotency-Key` once. It claims the request in a `preHandler` hook.
 * @param rl The library's client.
 * @param options Who sent a request, and more.
 */
export function idempotency(
  rl: RL,
  options: IdempotencyOptions<FastifyRequest> & RefusalOptions,
): FastifyPluginAsync {
  const { mostBytes, tooLarge } = requestLimit(options);
  const read = new WeakMap<FastifyRequest, { token: string; body: Buffer }>();
  return plugin((app) => {
    app.addHook("preParsing", async (request, reply, payload) => {
      const token = tokenOf(request.raw, options);
      if (typeof token !== "string") return (await respond(reply, token ?? true, options), payload);
      // The body stays in its stream, since the parser of uploads reads the raw request.
      const stream = payload.readableObjectMode ? bytesOf(payload, payload) : payload;
      const body = await peekBody(stream, mostBytes).catch((error: Error & { statusCode?: number }) => {
        // Fastify's own parser blames the client too.
        throw Object.assign(error, { statusCode: error.statusCode ?? 400 });
      });
      if (typeof body === "string") {
        await respond(reply, body === "large" && tooLarge, options);
        return stream.resume();
      }
      read.set(request, { token, body });
      // An empty stream may have ended, and the parser would wait for that.
      return body.length === 0 && stream.readableEnded ? bytesOf([], payload) : stream;
    });
    app.addHook("preHandler", (request, reply, done) => {
      const found = read.get(request);
      if (!found) return done();
      const parts = { request, raw: request.raw, response: reply.raw, url: request.originalUrl };
      claim(rl, options, { ...found, ...parts, outerHeaders: reply.getHeaders() })
        .then((outcome) => (outcome === true ? done() : respond(reply, outcome, options)))
        .catch(done);
    });
  });
}

/**
 * An error handler for `setErrorHandler`. It turns the library's errors into 429, 409, 422 and 503, and throws others on.
 * @param options Which rules of a refused reservation clients see.
 */
export function answerErrors(
  options?: FieldOptions,
): (error: unknown, request: FastifyRequest, reply: FastifyReply) => void {
  return (error, _request, reply) => {
    const answer = answerTo(error, reply.raw, options);
    if (!answer) throw error;
    void carryOut(reply, answer);
  };
}
