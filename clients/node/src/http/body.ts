/** Reading a request's body without taking it from those who read it next. */

import { IncomingMessage } from "node:http";
import type { Readable } from "node:stream";

// Node's streams take no larger size to read.
const LARGEST_READ_BYTES = 2 ** 30;

/** Reading an empty stream would end it, and later readers would wait for an end that has passed. */
function isKnownEmpty(stream: Readable): boolean {
  if (!(stream instanceof IncomingMessage)) return false;
  if (Number(stream.headers["content-length"]) > 0) return false;
  if (!stream.headers["transfer-encoding"]) return true;
  return stream.complete && stream.readableLength === 0 && !stream.readableDidRead;
}

/** Gives the whole body, and leaves it in the stream. */
export function peekBody(stream: Readable, mostBytes: number): Promise<Buffer | "large" | "gone"> {
  if (isKnownEmpty(stream)) return Promise.resolve(Buffer.alloc(0));
  if (stream.readableDidRead) throw new Error("idempotency() must come before the body parser");
  if (stream.readableEnded) return Promise.resolve(Buffer.alloc(0));
  if (stream.destroyed) return Promise.resolve("gone");
  const tooManyBytes = Math.min(Math.floor(mostBytes) + 1, LARGEST_READ_BYTES);
  return new Promise((resolve, reject) => {
    const finish = (outcome: Buffer | "large" | "gone") => {
      stream.off("readable", read).off("end", end).off("close", leave).off("error", fail);
      resolve(outcome);
    };
    const end = () => finish(Buffer.alloc(0));
    const leave = () => finish("gone");
    const fail = (error: Error) => (stream instanceof IncomingMessage ? leave() : reject(error));
    const read = () => {
      if (isKnownEmpty(stream)) return end();
      // A stream gives less than was asked for only at its end.
      const body = stream.read(tooManyBytes) as Buffer | string | null;
      if (body === null) return;
      if (body.length >= tooManyBytes) return finish("large");
      // In the same tick as the last read, this keeps the stream from ending.
      stream.unshift(body);
      finish(typeof body === "string" ? Buffer.from(body) : body);
    };
    stream.on("readable", read).on("end", end).on("close", leave).on("error", fail);
  });
}
