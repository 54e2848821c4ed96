/** A plain HTTP client, which decodes nothing, and web servers that end with their test. */

import { once } from "node:events";
import { type IncomingHttpHeaders, type IncomingMessage, request, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import type { TestContext } from "node:test";
import type { Express } from "express";
import type { FastifyInstance } from "fastify";
import { HOST, PATIENCE_MS } from "./servers.js";

export interface Sent {
  path: string;
  headers?: Record<string, string>;
  body?: string | Buffer;
  signal?: AbortSignal;
}

export interface Received {
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export type Post = (sent: Sent, token?: string) => Promise<Received>;

export const JSON_TYPE = { "content-type": "application/json" };

function clientOf(t: TestContext, server: Server): Post {
  t.after(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  return async ({ path, body, headers: given, signal = AbortSignal.timeout(PATIENCE_MS) }, token) => {
    const headers = { ...given, ...(token && { "idempotency-key": token }) };
    const asking = request({ host: HOST, port, method: "POST", path, headers, signal }).end(body);
    const [response] = (await once(asking, "response")) as [IncomingMessage];
    return {
      status: Number(response.statusCode),
      headers: response.headers,
      body: Buffer.concat(await response.toArray()),
    };
  };
}

export async function serveExpress(t: TestContext, app: Express): Promise<Post> {
  const server = app.set("env", "test").listen(0, HOST);
  await once(server, "listening");
  return clientOf(t, server);
}

export async function serveFastify(t: TestContext, app: FastifyInstance): Promise<Post> {
  await app.listen({ host: HOST, port: 0 });
  return clientOf(t, app.server);
}
