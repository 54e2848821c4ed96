/** The Idempotency-Key middleware, apart from any framework. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { ResultNotKept } from "../errors.js";
import type { RequestClaim } from "../leases/held.js";
import type { RequestOptions } from "../options.js";
import type { RL } from "../rl.js";
import { later } from "../timing.js";
import { type Duration, text, toMs } from "../values.js";
import { type Answer, answer, turnAway } from "./answers.js";
import { isLimitField } from "./fields.js";
import { isGone, linesOf, onHeaders, record, type Recorded } from "./response.js";
import { decode, encode, fingerprintOf, keyHash, noteOf, sha256 } from "./stored.js";

const MOST_BYTES = 8 << 20;
const METHODS = ["POST", "PUT", "PATCH", "DELETE"];
const RETRY_STATUSES = [429];
// A timeout sends this while the handler runs on.
const UNKNOWN_OUTCOME_STATUS = 503;

/** The settings of the Idempotency-Key middleware. */
export interface IdempotencyOptions<Request> extends Pick<RequestOptions, "lease" | "wait" | "takeover"> {
  /** Names who sent a request, so that nobody gets another's response. If it gives nothing or empty text, the request gets 400. */
  caller: (request: Request) => string | null | undefined | Promise<string | null | undefined>;
  /** How long duplicates get the response. The default is 1 day. */
  ttl?: Duration;
  /** Gives what tells this request from another under the same key. The default is its query and body. */
  fingerprint?: (request: Request, body: Buffer) => string | Uint8Array | Promise<string | Uint8Array>;
  /** Answers 400 to a request of one of the `methods` that has no `Idempotency-Key`. The default is false. */
  required?: boolean;
  /** Renewals end if the handler has not answered this long after its client left. The default is 10 minutes. */
  abandonAfter?: Duration;
  /** The methods that it acts on. The default is `POST`, `PUT`, `PATCH` and `DELETE`. */
  methods?: readonly string[];
  /** Statuses that say that nothing was done. They free the key. The default is 429; a 503 keeps the claim. */
  retryStatuses?: readonly number[];
  /** Starts each key in Redis. The default is `idem:`. */
  prefix?: string;
  /** A larger request gets 413. The default is 8 MiB. */
  maxRequestBytes?: number;
  /** A larger response is sent but not kept, and duplicates get 410. The default is 8 MiB. */
  maxResponseBytes?: number;
}

/** The claim under which a handler runs. */
export interface IdempotencyClaim {
  /** With `takeover` it can be `recovered`, which means that an earlier attempt may have done the work, so look before you do it again. */
  readonly status: "new" | "recovered";
  /** The number of the attempt, from 1. */
  readonly attempt: number;
  /** Says that the outcome is not known. The response is sent but not stored, and the request counts as interrupted. */
  keep(): void;
  /** Says that nothing was done. The response is sent but not stored, and a retry runs. */
  release(): void;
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

const whenNotStarted = new WeakMap<ServerResponse, () => void>();

const ofRequest = new WeakMap<object, IdempotencyClaim>();

/**
 * Gives the request's claim, or nothing if it has no `Idempotency-Key`.
 * @param request The request that the handler got.
 */
export function claimOf(request: object): IdempotencyClaim | undefined {
  return ofRequest.get(request);
}

/** Tells a claim that the limit middleware inside it has answered, so that the handler does not run. */
export function noteNotStarted(response: ServerResponse): void {
  whenNotStarted.get(response)?.();
}

/** The request's token, a 400, or nothing if the middleware does not act on it. */
export function tokenOf(
  raw: IncomingMessage,
  { methods = METHODS, required }: { methods?: readonly string[]; required?: boolean },
): string | Answer | undefined {
  if (!methods.some((method) => method.toUpperCase() === raw.method)) return undefined;
  const rawLines = (raw.rawHeaders ?? []).filter(
    (_, at) => at % 2 === 1 && raw.rawHeaders[at - 1]?.toLowerCase() === "idempotency-key",
  );
  // An adapter for a serverless platform fills in only `headers`.
  const lines = rawLines.length > 0 ? rawLines : linesOf(raw.headers["idempotency-key"]);
  const [token, other] = new Set(lines.map((line) => line.replace(/^"+|(?<!")"+$/g, "")));
  if (token === undefined && required) return answer(400, "This request needs an Idempotency-Key.");
  if (token === undefined || (other === undefined && token.length >= 1 && token.length <= 255)) return token;
  return answer(400, "Idempotency-Key must be one value of 1 to 255 bytes.");
}

export function requestLimit(options: { maxRequestBytes?: number }): { mostBytes: number; tooLarge: Answer } {
  const mostBytes = options.maxRequestBytes ?? MOST_BYTES;
  return { mostBytes, tooLarge: answer(413, `The request's body must be at most ${mostBytes} bytes.`) };
}

/** Gives an answer in the handler's place, or whether the handler is to run. */
export async function claim<Request extends object>(
  rl: RL,
  options: IdempotencyOptions<Request>,
  exchange: Exchange<Request>,
): Promise<Answer | boolean> {
  const { request, raw, response, body } = exchange;
  const { lease, wait, takeover, ttl = "1d", prefix = "idem:" } = options;
  const [, path = "", query = ""] = /^(?:https?:\/\/[^/?]*)?([^?]*)\??(.*)$/is.exec(exchange.url) ?? [];
  const caller = text("caller", (await options.caller(request)) ?? "");
  // All who have no name would get each other's responses.
  if (caller === "") return answer(400, "An Idempotency-Key needs a known caller.");
  const key = prefix + keyHash(caller, String(raw.method), path, exchange.token);
  const fingerprint = options.fingerprint
    ? sha256(await options.fingerprint(request, body))
    : fingerprintOf(query, raw.headers["content-type"] ?? "", body);
  const asking = {
    fingerprint,
    lease,
    wait,
    takeover,
    note: noteOf(String(raw.method), path, exchange.token),
  };
  const abandonMs = Math.min(toMs("abandonAfter", options.abandonAfter ?? "10m", 0), toMs("ttl", ttl));
  let held: RequestClaim;
  try {
    held = await rl.claimRequest(key, ttl, asking);
  } catch (error) {
    return turnAway(error, response);
  }
  if (!held.reply.allowed) {
    const stored = held.reply.result && decode(held.reply.result);
    if (!stored)
      return turnAway(new ResultNotKept("the request has run, but its response was not kept"), response);
    return { ...stored, headers: { ...stored.headers, "idempotent-replayed": "true" } };
  }
  // Once the client has gone or a timeout has answered it, the body cannot be parsed and no response be stored.
  if (isGone(response) || response.headersSent) return held.giveBack().then(() => false);
  askForPlainBody(raw, response);
  finishWithResponse(rl, held, options, exchange, abandonMs);
  return true;
}

/** A plain body suits every retry. Compression outside looks at the field only when the headers are fixed. */
function askForPlainBody({ headers }: IncomingMessage, response: ServerResponse): void {
  const accepted = headers["accept-encoding"];
  headers["accept-encoding"] = "identity";
  onHeaders(response, () => {
    if (accepted === undefined) delete headers["accept-encoding"];
    else headers["accept-encoding"] = accepted;
  });
}

/** Commits, frees or keeps the claim, as the handler's response says. */
function finishWithResponse<Request extends object>(
  rl: RL,
  held: RequestClaim,
  options: IdempotencyOptions<Request>,
  exchange: Exchange<Request>,
  abandonMs: number,
) {
  const { raw, response, body: requestBody } = exchange;
  const retryStatuses = options.retryStatuses ?? RETRY_STATUSES;
  const outer = new Map(Object.entries(exchange.outerHeaders).map(([name, value]) => [name, linesOf(value)]));
  let isOutcomeUnknown = false;
  let isFinished = false;
  let giveUp: NodeJS.Timeout | undefined;

  const finish = async ({ status, headers, body }: Recorded) => {
    isFinished = true;
    clearTimeout(giveUp);
    if (isOutcomeUnknown) return held.keep();
    // The 4xx is then about a body that left with the client, and not about the request.
    const lostItsBody =
      requestBody.length > 0 && raw.destroyed && !raw.readableEnded && status >= 400 && status < 500;
    if (held.hasDoneNothing || retryStatuses.includes(status) || lostItsBody) return held.giveBack();
    if (status === UNKNOWN_OUTCOME_STATUS) return held.keep();
    const own = headers.filter(
      ([name, line]) =>
        !outer.get(name)?.includes(line) && !isLimitField(name) && name !== "transfer-encoding",
    );
    return held.commit(rl, body && encode(status, own, body));
  };
  record(response, options.maxResponseBytes ?? MOST_BYTES, finish);
  const lapse = () => held.keep();
  ofRequest.set(exchange.request, {
    status: held.reply.status === "recovered" ? "recovered" : "new",
    attempt: held.reply.attempt,
    keep() {
      isOutcomeUnknown = true;
    },
    release: () => held.release(),
  });
  whenNotStarted.set(response, () => {
    held.release();
    if (!isFinished && isGone(response)) void held.giveBack();
  });

  // A handler goes on without its client, but a piped or destroyed response will never end.
  let willNeverEnd = false;
  const destroy = response.destroy.bind(response);
  response.destroy = (error) => (lapse(), destroy(error));
  response.once("pipe", () => (isGone(response) ? lapse() : (willNeverEnd = true)));
  response.once("close", () => {
    if (!isFinished) giveUp = later(willNeverEnd ? 0 : abandonMs, lapse);
  });
}
