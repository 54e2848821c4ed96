/** Values as callers give them, checked and turned into words. */

import { createHash } from "node:crypto";
import { inspect } from "node:util";

/** Milliseconds, or text with units: `"250ms"`, `"1h30m"`, `"2 hours"`, `"PT1M"`. */
export type Duration = number | string;
/** One argument of a command. */
export type Word = string | Buffer;

const HIGHEST_PRIORITY = 100;
const LONGEST_MS = 3_650 * 86_400_000;
// A lone "M" is left out, since it could mean a month.
const UNITS_MS: [RegExp, number][] = [
  [/^(ms|msecs?|millis?|milliseconds?)$/i, 1],
  [/^(s|secs?|seconds?)$/i, 1_000],
  [/^m$/, 60_000],
  [/^(mins?|minutes?)$/i, 60_000],
  [/^(h|hrs?|hours?)$/i, 3_600_000],
  [/^(d|days?)$/i, 86_400_000],
  [/^(w|wks?|weeks?)$/i, 604_800_000],
];

function readMs(text: string): number {
  const iso = /^P([\dWD]*)(?:T([\d.HMS]+))?$/.exec(text);
  const parts = iso ? `${iso[1] ?? ""}${iso[2] ?? ""}`.toLowerCase() : text.trim();
  const part = /(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*/iy;
  let totalMs = 0;
  do {
    const [, amount, unit = ""] = part.exec(parts) ?? [];
    totalMs += Number(amount) * (UNITS_MS.find(([names]) => names.test(unit))?.[1] ?? NaN);
  } while (part.lastIndex > 0 && part.lastIndex < parts.length);
  return totalMs;
}

/** Whole milliseconds, rounded up. */
export function toMs(name: string, span: Duration, leastMs = 1): number {
  const givenMs = typeof span === "string" ? readMs(span) : span;
  // Rounding first keeps 300.00000000000006 from becoming 301.
  const ms = givenMs > 0 ? Math.max(Math.ceil(Math.round(givenMs * 1_000) / 1_000), 1) : givenMs;
  if (typeof givenMs === "number" && ms >= leastMs && ms <= LONGEST_MS) return ms;
  throw new RangeError(
    `${name} must be a number of milliseconds, or text with a unit such as "30s", ` +
      `from ${leastMs} ms to 3650 days, not ${inspect(span)}`,
  );
}

/** What is left of a deadline can be below 0, which is no wait. */
export function toWaitMs(wait: Duration = 0): number {
  return toMs("wait", typeof wait === "number" ? Math.min(Math.max(wait, 0), LONGEST_MS) : wait, 0);
}

export function duration(name: string, span: Duration, leastMs = 1): string {
  return `${toMs(name, span, leastMs)}ms`;
}

/** Digits are taken too, since that is how a number comes out of a query string. */
export function count(name: string, value: number | string): string {
  const number = typeof value === "string" && /^\d+$/.test(value) ? Number(value) : value;
  if (typeof number === "number" && Number.isSafeInteger(number) && number >= 0) return String(number);
  throw new RangeError(`${name} must be a whole number from 0 to 2^53-1, not ${inspect(value)}`);
}

/** `PRIORITY n`, or nothing for the default. */
export function priorityWords(priority: number | undefined): string[] {
  if (priority === undefined || priority === 0) return [];
  if (Number.isInteger(priority) && Math.abs(priority) <= HIGHEST_PRIORITY)
    return ["PRIORITY", String(priority)];
  throw new RangeError(`priority must be a whole number from -100 to 100, not ${inspect(priority)}`);
}

/** Any text becomes one word. Only a digest has 64 bytes, so no name can pass for another's. */
export function tenantWord(tenant: string | undefined): string | undefined {
  if (tenant === undefined || /^[!-~]{1,63}$/.test(text("tenant", tenant))) return tenant;
  if (tenant === "") throw new RangeError("tenant must not be empty");
  return createHash("sha256").update(tenant).digest("hex");
}

/** Without this, an `undefined` would become a name that all callers share. */
export function text(name: string, value: unknown): string {
  if (typeof value === "string") return value;
  throw new TypeError(`${name} must be a string, not ${inspect(value)}`);
}

export function bytes(name: string, value: string | Uint8Array): Word {
  if (!(value instanceof Uint8Array)) return text(name, value);
  return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
}

/** An option's name and value, or nothing if it has no value. */
export function option<Value, Sent>(
  name: string,
  value: Value | undefined,
  toWord: (name: string, value: Value) => Sent,
): (string | Sent)[] {
  return value === undefined ? [] : [name, toWord(name.toLowerCase(), value)];
}

export function flag(name: string, isSet: boolean | undefined): string[] {
  return isSet ? [name] : [];
}
