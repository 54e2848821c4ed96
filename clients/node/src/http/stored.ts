/** The key, the fingerprint and the stored response, which are the same bytes in every language. */

import { createHash } from "node:crypto";
import { validateHeaderName, validateHeaderValue } from "node:http";
import { cut } from "../names.js";
import type { Answer } from "./answers.js";

const FORMAT_VERSION = 1;
const MOST_NOTE_BYTES = 1_024;

export const sha256 = (data: string | Uint8Array): Buffer => createHash("sha256").update(data).digest();
const latin1 = (text: string) => Buffer.from(text, "latin1");

function asciiJson(value: string | unknown[]): string {
  if (Array.isArray(value)) return `[${(value as string[]).map(asciiJson).join(", ")}]`;
  const escape = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(/[^ -~]/g, escape);
}

function decodedPath(rawPath: string): string {
  const path = rawPath.replace(/%([0-9a-f]{2})/gi, (_, hex: string) =>
    String.fromCharCode(parseInt(hex, 16)),
  );
  return latin1(path).toString();
}

export function keyHash(caller: string, method: string, rawPath: string, token: string): string {
  return sha256(asciiJson([caller, method, decodedPath(rawPath), token])).toString("hex");
}

/** Tells an operator which request a claim is. The caller is left out, since it may be a secret. */
export function noteOf(method: string, rawPath: string, token: string): string {
  const pathBytes = MOST_NOTE_BYTES - Buffer.byteLength(`${method}  ${token}`);
  return `${method} ${cut(decodedPath(rawPath), pathBytes)} ${token}`;
}

export function fingerprintOf(query: string, contentType: string, body: Buffer): Buffer {
  const ofQuery = sha256(latin1(query));
  const found = /^\s*multipart\/.*?;\s*boundary\s*=\s*(?:"([^"]+)"|([^;\s"]+))/i.exec(contentType);
  if (!found) return Buffer.concat([ofQuery, sha256(body)]);
  // Clients choose a new boundary for each try. A marker that no content can imitate takes its place.
  const delimiter = `\r\n--${found[1] ?? found[2]}`;
  const marked = `\r\n${body.toString("latin1").replaceAll("\0", "\0\x01")}`
    .replaceAll(`${delimiter}\r\n`, "\0\x02")
    .replaceAll(`${delimiter}--`, "\0\x03");
  return Buffer.concat([ofQuery, sha256(latin1(marked)), latin1("multipart")]);
}

export function encode(status: number, headers: string[][], body: Buffer): Buffer {
  const line = `{"version": ${FORMAT_VERSION}, "status": ${status}, "headers": ${asciiJson(headers)}}\n`;
  return Buffer.concat([latin1(line), body]);
}

function headOf(line: string): { version?: unknown; status?: unknown; headers?: unknown } | undefined {
  try {
    return JSON.parse(line) ?? undefined;
  } catch {
    return undefined;
  }
}

function isHeader(pair: unknown): pair is [string, string] {
  if (!Array.isArray(pair) || pair.length !== 2 || pair.some((part) => typeof part !== "string"))
    return false;
  try {
    validateHeaderName(pair[0]);
    validateHeaderValue(pair[0], pair[1]);
    return true;
  } catch {
    return false;
  }
}

/** Gives nothing for a result that is no stored response, such as one that an operator has committed. */
export function decode(stored: Buffer): Answer | undefined {
  const lineEnd = stored.indexOf("\n");
  const head = lineEnd < 0 ? undefined : headOf(stored.toString("utf8", 0, lineEnd));
  if (!head || !Number.isInteger(head.version)) return undefined;
  if (head.version !== FORMAT_VERSION)
    throw new Error("the response was stored by a newer version of redis-rl");
  const { status } = head;
  if (typeof status !== "number" || !Number.isInteger(status) || status < 200 || status > 999)
    return undefined;
  if (!Array.isArray(head.headers) || !head.headers.every(isHeader)) return undefined;
  const lines = new Map<string, string[]>();
  for (const [name, value] of head.headers)
    lines.set(name.toLowerCase(), [...(lines.get(name.toLowerCase()) ?? []), value]);
  const headers = Object.fromEntries(
    [...lines].map(([name, all]) => [name, all.length > 1 ? all : String(all[0])]),
  );
  return { status, headers, body: stored.subarray(lineEnd + 1) };
}
