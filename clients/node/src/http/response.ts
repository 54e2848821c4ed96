/** Holding a response back. Other middleware wraps the same methods, so none is ever taken off again. */

import type { ServerResponse } from "node:http";
import { Socket } from "node:net";

type Method = (...args: unknown[]) => unknown;

export function isGone(response: ServerResponse): boolean {
  return response.destroyed || response.socket?.destroyed === true;
}

export function linesOf(header: unknown): string[] {
  return [header ?? []].flat().map(String);
}

function setHeaders(response: ServerResponse, given: unknown): void {
  if (Array.isArray(given)) {
    const flat = (Array.isArray(given[0]) ? given.flat() : given) as string[];
    for (let at = 0; at < flat.length; at += 2) response.removeHeader(String(flat[at]));
    for (let at = 0; at < flat.length; at += 2) response.appendHeader(String(flat[at]), flat[at + 1] ?? "");
  } else if (given && typeof given === "object") {
    for (const [name, value] of Object.entries(given)) response.setHeader(name, value as string);
  }
}

/** Calls `listener` when the headers are being fixed: after the hooks of inner middleware, and before outer ones. */
export function onHeaders(response: ServerResponse, listener: () => void): void {
  const writeHead = response.writeHead.bind(response) as Method;
  response.writeHead = ((status: number, ...rest: unknown[]) => {
    if (response.headersSent) return writeHead(status, ...rest);
    const message = typeof rest[0] === "string" ? [rest[0]] : [];
    response.statusCode = status;
    setHeaders(response, rest[1] ?? rest[0]);
    listener();
    return writeHead(status, ...message);
  }) as typeof response.writeHead;
}

function chunkOf([data, encoding]: unknown[]): Buffer {
  if (data === undefined || data === null || typeof data === "function") return Buffer.alloc(0);
  // A buffer is copied, since the handler may use it again.
  if (typeof data !== "string") return Buffer.from(data as Uint8Array);
  return Buffer.from(data, typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8");
}

/** Fixes the headers as Node does at the first write or at the end. That runs all hooks, and sends nothing yet. */
function fixHeaders(response: ServerResponse, wholeBodyBytes?: number): void {
  if (response.headersSent) return;
  const hasBody = response.req?.method !== "HEAD" && ![204, 304].includes(response.statusCode);
  const isFramed = ["content-length", "transfer-encoding", "trailer"].some((name) =>
    response.hasHeader(name),
  );
  if (wholeBodyBytes !== undefined && hasBody && !isFramed)
    response.setHeader("Content-Length", wholeBodyBytes);
  response.writeHead(response.statusCode);
}

/** The response looks ended at once, so that nobody sends a second one, but really ends after `job`. */
function endAfter(response: ServerResponse, job: Promise<unknown>, end: () => void): void {
  Object.defineProperty(response, "writableEnded", { value: true, configurable: true });
  job
    .then(() => {
      Reflect.deleteProperty(response, "writableEnded");
      end();
    })
    .catch((error: unknown) => response.destroy(error as Error));
}

/** A client that knows the length has the whole response with the last write, so that is held back for `job`. */
function delayLastWrite(response: ServerResponse, job: () => Promise<unknown>): void {
  const write = response.write.bind(response) as Method;
  let writtenBytes = 0;
  response.write = ((...args: unknown[]) => {
    const lengthBytes = Number(response.getHeader("content-length"));
    if (writtenBytes < lengthBytes) {
      writtenBytes += args[0] instanceof Uint8Array ? args[0].length : chunkOf(args).length;
      const { socket } = response;
      if (socket instanceof Socket && writtenBytes >= lengthBytes) {
        socket.cork();
        void job().then(() => socket.uncork());
      }
    }
    return write(...args);
  }) as typeof response.write;
}

/** Runs `job` before the response's last byte is sent. It may be run twice, and must not fail. */
export function delayEnd(response: ServerResponse, job: () => Promise<unknown>): void {
  delayLastWrite(response, job);
  const end = response.end.bind(response) as Method;
  let isEnding = false;
  response.end = ((...args: unknown[]) => {
    if (isEnding) return response;
    if (!response.headersSent) fixHeaders(response, chunkOf(args).length);
    isEnding = true;
    endAfter(response, job(), () => end(...args));
    return response;
  }) as typeof response.end;
}

/** A response as the handler and inner middleware made it. It has no body if that was too large. */
export interface Recorded {
  status: number;
  headers: [name: string, line: string][];
  body?: Buffer;
}

/**
 * Keeps all that a handler writes from the client until `finish` has ended.
 * A body above `mostBytes` flows on at once, at the client's pace, and only its end is held back.
 */
export function record(
  response: ServerResponse,
  mostBytes: number,
  finish: (recorded: Recorded) => Promise<void>,
): void {
  const write = response.write.bind(response) as Method;
  const end = response.end.bind(response) as Method;
  const flushHeaders = response.flushHeaders.bind(response);
  const head: Recorded = { status: response.statusCode, headers: [] };
  const chunks: Buffer[] = [];
  let heldBytes = 0;
  let isHolding = true;
  let hasEnded = false;
  let finishing: Promise<void> | undefined;

  onHeaders(response, () => {
    head.status = response.statusCode;
    head.headers = Object.entries(response.getHeaders()).flatMap(([name, value]) =>
      linesOf(value).map((line): [string, string] => [name, line]),
    );
  });

  response.flushHeaders = () => (isHolding ? fixHeaders(response) : flushHeaders());

  response.write = ((...args: unknown[]) => {
    if (!isHolding) return write(...args);
    if (hasEnded) return false;
    const chunk = chunkOf(args);
    const callback = args.find((arg) => typeof arg === "function");
    fixHeaders(response);
    chunks.push(chunk);
    heldBytes += chunk.length;
    if (callback) process.nextTick(callback);
    if (heldBytes <= mostBytes) return true;
    isHolding = false;
    finishing = finish(head);
    return write(Buffer.concat(chunks.splice(0)));
  }) as typeof response.write;

  response.end = ((...args: unknown[]) => {
    if (hasEnded) return response;
    const body = Buffer.concat([...chunks, chunkOf(args)]);
    const callbacks = args.filter((arg) => typeof arg === "function");
    fixHeaders(response, body.length);
    hasEnded = true;
    chunks.length = 0;
    finishing ??= finish({ ...head, body: body.length <= mostBytes ? body : undefined });
    endAfter(response, finishing, () => {
      isHolding = false;
      end(body, ...callbacks);
    });
    return response;
  }) as typeof response.end;
}
