/** Holding a response back. */

import type { OutgoingHttpHeaders, ServerResponse } from "node:http";

export function isGone(response: ServerResponse): boolean {
  return response.destroyed || response.socket?.destroyed === true;
}

/** The response looks ended at once, so that nobody sends a second one, but really ends after `job`. */
export function delayEnd(response: ServerResponse, job: () => Promise<unknown>): void {
  const end = response.end.bind(response) as (...args: unknown[]) => void;
  let isEnding = false;
  response.end = ((...args: unknown[]) => {
    if (isEnding) return response;
    if (!response.headersSent) response.writeHead(response.statusCode);
    isEnding = true;
    Object.defineProperty(response, "writableEnded", { value: true, configurable: true });
    job()
      .then(() => {
        Reflect.deleteProperty(response, "writableEnded");
        end(...args);
      })
      .catch((error: unknown) => response.destroy(error as Error));
    return response;
  }) as typeof response.end;
}

function chunkOf([data, encoding]: unknown[]): Buffer {
  if (data === undefined || data === null || typeof data === "function") return Buffer.alloc(0);
  // A buffer is copied, since the handler may use it again.
  if (typeof data !== "string") return Buffer.from(data as Uint8Array);
  return Buffer.from(data, typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8");
}

/** Keeps all that a handler writes from the client until `finish` has ended. */
export class Recording {
  private chunks: Buffer[] = [];
  private heldBytes = 0;
  private isFinishing = false;

  /** `finish` gets no body if it is above `mostBytes`, and is then called before the response ends. */
  constructor(
    response: ServerResponse,
    mostBytes: number,
    finish: (headers: OutgoingHttpHeaders, body: Buffer | undefined) => Promise<void>,
  ) {
    const { writeHead, write, end, flushHeaders } = response;
    let ending: { callback: unknown } | undefined;

    const flush = async (isWhole: boolean) => {
      const finishing = finish(response.getHeaders(), isWhole ? Buffer.concat(this.chunks) : undefined);
      this.isFinishing = true;
      response.writeHead = writeHead;
      // This fixes the headers, and sends nothing yet.
      try {
        response.writeHead(response.statusCode);
      } finally {
        await finishing;
      }
      Object.assign(response, { write, end, flushHeaders });
      Reflect.deleteProperty(response, "writableEnded");
      const body = Buffer.concat(this.chunks.splice(0));
      if (ending) response.end(body, ending.callback as () => void);
      else if (response.write(body)) response.emit("drain");
    };

    const hold = (args: unknown[], isEnd: boolean) => {
      if (ending) return;
      const [chunk, callback] = [chunkOf(args), args.find((arg) => typeof arg === "function")];
      this.chunks.push(chunk);
      this.heldBytes += chunk.length;
      if (isEnd) {
        ending = { callback };
        Object.defineProperty(response, "writableEnded", { value: true, configurable: true });
      } else if (callback) process.nextTick(callback);
      if (this.isFinishing || (!isEnd && this.heldBytes <= mostBytes)) return;
      flush(this.heldBytes <= mostBytes).catch((error: unknown) => response.destroy(error as Error));
    };

    Object.assign(response, {
      flushHeaders() {},
      write: (...args: unknown[]) => (hold(args, false), !this.isFinishing),
      end: (...args: unknown[]) => (hold(args, true), response),
      writeHead(status: number, ...rest: unknown[]) {
        response.statusCode = status;
        if (typeof rest[0] === "string") response.statusMessage = rest[0];
        const given = rest.at(-1);
        if (Array.isArray(given)) {
          const flat = (Array.isArray(given[0]) ? given.flat() : given) as string[];
          for (let at = 0; at < flat.length; at += 2) response.removeHeader(String(flat[at]));
          for (let at = 0; at < flat.length; at += 2)
            response.appendHeader(String(flat[at]), flat[at + 1] ?? "");
        } else if (given && typeof given === "object") {
          for (const [name, value] of Object.entries(given)) response.setHeader(name, value as string);
        }
        return response;
      },
    });
  }

  /** After an error, half a response must not stand before the error's own. */
  discard(): void {
    if (!this.isFinishing) [this.chunks, this.heldBytes] = [[], 0];
  }
}
