/** The Idempotency-Key middleware, apart from any framework. */

import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http";
import { RequestRefused } from "../errors.js";
import { keepsClaim, type RequestClaim } from "../held.js";
import type { RequestOptions } from "../options.js";
import type { RL } from "../rl.js";
import { later } from "../timing.js";
import { type Duration, text, toMs } from "../values.js";
import { type Answer, answer, isLimitField, notKept, turnAway } from "./answers.js";
import { isGone, Recording } from "./response.js";
import { decode, encode, fingerprints, keyHash, sha256 } from "./stored.js";

const MOST_BYTES = 8 << 20;
const METHODS = ["POST", "PUT", "PATCH", "DELETE"];

/** The settings of the Idempotency-Key middleware. */
export interface IdempotencyOptions<Request> extends Pick<RequestOptions, "lease" | "wait" | "takeover"> {
  /** Names who sent a request, so that nobody gets another's response. */
  caller: (request: Request) => string | Promise<string>;
  /** How long duplicates get the response. The default is 1 day. */
  ttl?: Duration;
  /** Gives what tells this request from another under the same key. The default is its query and body. */
  fingerprint?: (request: Request, body: Buffer) => string | Uint8Array | Promise<string | Uint8Array>;
  /** Whether the work may have happened despite this error of the handler. The claim then stays. */
  keepClaimOn?: (error: unknown) => boolean;
  /** The methods that it acts on. The default is `POST`, `PUT`, `PATCH` and `DELETE`. */
  methods?: readonly string[];
  /** Statuses that say that nothing was done. They free the key. The default is 429 and 503. */
  retryStatuses?: readonly number[];
  /** Starts each key in Redis. The default is `idem:`. */
  prefix?: string;
  /** A larger request gets 413. The default is 8 MiB. */
  maxRequestBytes?: number;
  /** A larger response is sent but not kept, and duplicates get 410. The default is 8 MiB. */
  maxResponseBytes?: number;
}

/** One request, as both frameworks have it. */
export interface Exchange<Request> {
  request: Request;
  raw: IncomingMessage;
  response: ServerResponse;
  /** With any mount point. */
  url: string;
  token: string;
  body: Buffer;
  /** What outer middleware has set, which is not stored. */
  outerHeaders: Record<string, unknown>;
}

const errorListeners = new WeakMap<ServerResponse, (error: unknown) => void>();

/** Tells a claim that its handler has thrown. */
export function noteError(response: ServerResponse, error: unknown): void {
  errorListeners.get(response)?.(error);
}

/** The request's token, a 400, or nothing if the middleware does not act on it. */
export function tokenOf(
  raw: IncomingMessage,
  methods: readonly string[] = METHODS,
): string | Answer | undefined {
  if (!methods.some((method) => method.toUpperCase() === raw.method)) return undefined;
  const lines = raw.rawHeaders.filter(
    (_, at) => at % 2 === 1 && raw.rawHeaders[at - 1]?.toLowerCase() === "idempotency-key",
  );
  const [token, other] = new Set(lines.map((line) => line.replace(/^"+|(?<!")"+$/g, "")));
  if (token === undefined || (other === undefined && token.length >= 1 && token.length <= 255)) return token;
  return answer(400, "Idempotency-Key must be one value of 1 to 255 bytes.");
}

export function requestLimit(options: { maxRequestBytes?: number }): { mostBytes: number; tooLarge: Answer } {
  const mostBytes = options.maxRequestBytes ?? MOST_BYTES;
  return { mostBytes, tooLarge: answer(413, `The request's body must be at most ${mostBytes} bytes.`) };
}

/** Gives an answer in the handler's place, or whether the handler is to run. */
export async function claim<Request>(
  rl: RL,
  options: IdempotencyOptions<Request>,
  exchange: Exchange<Request>,
): Promise<Answer | boolean> {
  const { request, raw, response, body } = exchange;
  const { lease, wait, takeover, ttl = "1d", prefix = "idem:" } = options;
  const [, path = "", query = ""] = /^(?:https?:\/\/[^/?]*)?([^?]*)\??(.*)$/is.exec(exchange.url) ?? [];
  const key =
    prefix + keyHash(text("caller", await options.caller(request)), String(raw.method), path, exchange.token);
  const [fingerprint, earlier] = options.fingerprint
    ? [sha256(await options.fingerprint(request, body))]
    : fingerprints(query, raw.headers["content-type"] ?? "", body);
  let held: RequestClaim;
  try {
    held = await rl.claimRequest(key, ttl, { lease, wait, takeover, fingerprint }).catch((error: unknown) => {
      if (!earlier || !(error instanceof RequestRefused) || error.reply.status !== "mismatch") throw error;
      return rl.claimRequest(key, ttl, { lease, wait, takeover, fingerprint: earlier });
    });
  } catch (error) {
    return turnAway(error, response);
  }
  if (!held.reply.allowed) {
    if (!held.reply.result) return notKept();
    const stored = decode(held.reply.result);
    return { ...stored, headers: { ...stored.headers, "idempotent-replayed": "true" } };
  }
  // Once the client has gone its body cannot be parsed, and the handler must not run without it.
  if (isGone(response)) return held.fail(false).then(() => false);
  record(rl, held, options, exchange, toMs("ttl", ttl));
  return true;
}

function record<Request>(
  rl: RL,
  held: RequestClaim,
  options: IdempotencyOptions<Request>,
  exchange: Exchange<Request>,
  ttlMs: number,
) {
  const { raw, response, body: requestBody } = exchange;
  const linesOf = (value: unknown) => [value ?? []].flat().map(String);
  const outer = new Map(Object.entries(exchange.outerHeaders).map(([name, value]) => [name, linesOf(value)]));
  let hasThrown = false;
  let isOutcomeUnknown = false;
  let isFinished = false;
  let giveUp: NodeJS.Timeout | undefined;

  const finish = (headers: OutgoingHttpHeaders, body: Buffer | undefined) => {
    isFinished = true;
    clearTimeout(giveUp);
    const status = response.statusCode;
    // The 4xx is then about a body that left with the client, and not about the request.
    const lostItsBody =
      requestBody.length > 0 && raw.destroyed && !raw.readableEnded && status >= 400 && status < 500;
    const isRetryable =
      (options.retryStatuses ?? [429, 503]).includes(status) || (hasThrown && status >= 500);
    if (isOutcomeUnknown || isRetryable || lostItsBody) return held.fail(isOutcomeUnknown);
    const own = Object.entries(headers)
      .flatMap(([name, value]) => linesOf(value).map((line): [string, string] => [name, line]))
      .filter(
        ([name, line]) =>
          !outer.get(name)?.includes(line) && !isLimitField(name) && name !== "transfer-encoding",
      );
    return held.commit(rl, body && encode(status, own, body));
  };
  const recording = new Recording(response, options.maxResponseBytes ?? MOST_BYTES, finish);
  errorListeners.set(response, (error) => {
    hasThrown = true;
    isOutcomeUnknown ||= keepsClaim(options.keepClaimOn, error);
    recording.discard();
  });

  // A handler goes on without its client, but a piped or destroyed response will never end.
  let willNeverEnd = false;
  const destroy = response.destroy.bind(response);
  const lapse = () => void held.fail(true);
  response.destroy = (error) => (lapse(), destroy(error));
  response.once("pipe", () => (isGone(response) ? lapse() : (willNeverEnd = true)));
  response.once("close", () => {
    if (!isFinished) giveUp = later(willNeverEnd ? 0 : ttlMs, lapse);
  });
}
