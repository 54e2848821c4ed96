/** Putting a replay into a content coding that the retry accepts. */

import { promisify } from "node:util";
import zlib from "node:zlib";
import { type Answer, answer } from "./answers.js";

type Decoder = (coded: Buffer) => Promise<Buffer>;

// Node has this from version 22.15 on.
const { zstdDecompress } = zlib as { zstdDecompress?: typeof zlib.gunzip };

const DECODERS = new Map<string, Decoder | undefined>([
  ["gzip", promisify(zlib.gunzip)],
  // Some servers leave out the zlib wrapper.
  ["deflate", (coded) => promisify(zlib.inflate)(coded).catch(() => promisify(zlib.inflateRaw)(coded))],
  ["br", promisify(zlib.brotliDecompress)],
  ["zstd", zstdDecompress && promisify(zstdDecompress)],
]);

function itemsOf(header: string | string[] | undefined): string[] {
  const items = String(header ?? "")
    .toLowerCase()
    .split(",");
  return items.map((item) => item.trim().replace(/^x-gzip\b/, "gzip")).filter(Boolean);
}

function accepts(acceptEncoding: string | string[] | undefined, coding: string): boolean {
  const weights = new Map<string, number>();
  for (const item of itemsOf(acceptEncoding)) {
    weights.set(item.replace(/\s*;.*/, ""), Number(/;\s*q\s*=([^;]*)/.exec(item)?.[1] ?? 1));
  }
  return (weights.get(coding) ?? weights.get("*") ?? 0) > 0;
}

async function decoded(body: Buffer, codings: string[]): Promise<Buffer | undefined> {
  if (body.length === 0) return body;
  let plain: Buffer | undefined = body;
  for (const coding of codings.toReversed()) {
    plain = plain && (await DECODERS.get(coding)?.(plain).catch(() => undefined));
  }
  return plain;
}

/** The stored response as it is, or decoded, or nothing if the retry can take neither. */
export async function acceptable(
  stored: Answer,
  acceptEncoding: string | string[] | undefined,
): Promise<Answer | undefined> {
  const { "content-encoding": contentEncoding, ...headers } = stored.headers;
  const codings = itemsOf(contentEncoding).filter((coding) => coding !== "identity");
  if (codings.every((coding) => accepts(acceptEncoding, coding))) return stored;
  const body = await decoded(stored.body, codings);
  if (!body) return undefined;
  if (stored.body.length > 0) headers["content-length"] = String(body.length);
  return { status: stored.status, headers, body };
}

export const notAcceptable = (): Answer =>
  answer(
    406,
    "This request has been carried out, but its response is in a coding that this request does not accept.",
  );
