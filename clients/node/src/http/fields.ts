/** One set of limit fields on a response, even if a handler passes on those of another service. */

import type { ServerResponse } from "node:http";
import { linesOf, onHeaders } from "./response.js";

const STANDARD_FIELDS = ["ratelimit", "ratelimit-policy"];
const LIMIT_FIELDS = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", ...STANDARD_FIELDS];

/** The limit, the remaining, the reset, `RateLimit` and `RateLimit-Policy`. */
export type FieldSet = (string | undefined)[];

const ownSets = new WeakMap<ServerResponse, FieldSet>();

export function isLimitField(name: string): boolean {
  return LIMIT_FIELDS.includes(name);
}

/** The least remaining wins, then the last reset, and then the inner set. */
function innerWins([, innerLeft, innerReset]: FieldSet, [, outerLeft, outerReset]: FieldSet): boolean {
  const order = Number(innerLeft) - Number(outerLeft) || Number(outerReset) - Number(innerReset);
  return !(order > 0);
}

function read(response: ServerResponse): FieldSet {
  return LIMIT_FIELDS.map((name) => linesOf(response.getHeader(name)).at(-1));
}

function put(response: ServerResponse, set: FieldSet): void {
  for (const [at, name] of LIMIT_FIELDS.entries()) {
    const value = set[at];
    if (value === undefined) response.removeHeader(name);
    else response.setHeader(name, value);
  }
}

function chooseSet(response: ServerResponse): void {
  const own = ownSets.get(response) ?? [];
  const last = read(response);
  if (last.every((value, at) => value === own[at])) {
    // The handler may have added the very same lines.
    if (LIMIT_FIELDS.some((name) => Array.isArray(response.getHeader(name)))) put(response, own);
    return;
  }
  // Our standard fields must not stay beside the other service's numbers.
  const inner = LIMIT_FIELDS.map((name, at) =>
    STANDARD_FIELDS.includes(name) && last[at] === own[at] ? undefined : last[at],
  );
  put(response, response.statusCode === 429 || innerWins(inner, own) ? inner : own);
}

/** Sets the fields, unless they are not those of a refusal and a stricter set is there. */
export function offerFields(response: ServerResponse, set: FieldSet, isRefusal: boolean): void {
  if (response.headersSent) return;
  if (!isRefusal && !innerWins(set, read(response))) return;
  if (!ownSets.has(response)) onHeaders(response, () => chooseSet(response));
  ownSets.set(response, set);
  put(response, set);
}
