/** The same requests with and without our middleware, through common middleware on either side of it. */

import assert from "node:assert/strict";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import type { OutgoingHttpHeaders } from "node:http";
import { Readable } from "node:stream";
import { test } from "node:test";
import { gunzipSync, gzipSync } from "node:zlib";
import fastifyCompress from "@fastify/compress";
import fastifyCookie from "@fastify/cookie";
import fastifyCors from "@fastify/cors";
import fastifyMultipart from "@fastify/multipart";
import compression from "compression";
import cookieSession from "cookie-session";
import cors from "cors";
import express, { type RequestHandler } from "express";
import session from "express-session";
import Fastify, { type FastifyInstance } from "fastify";
import multer from "multer";
import { fixed, slot } from "redis-rl";
import * as forExpress from "redis-rl/express";
import * as forFastify from "redis-rl/fastify";
import { eventually, openAlone, scratch } from "./servers.js";
import { JSON_TYPE, type Post, type Received, type Sent, serveExpress, serveFastify } from "./web.js";

const SIDES = ["outside", "inside"] as const;
const FRAMING = ["content-length", "transfer-encoding"];
const IDEMPOTENCY = { caller: () => "ann", maxResponseBytes: 20_000 };
const LIMITS = { rules: () => ({ calls: fixed(9_999, "1h"), running: slot("1m", { permits: 9 }) }) };
// Compression does not bring this below `maxResponseBytes`.
const LARGE = Array.from({ length: 40 }, () => randomBytes(8_000).toString("hex"));
const TEXT = "tea ".repeat(1_000);
const ORDER = JSON.stringify({ text: "x".repeat(90_000) });
const UPLOAD = `--b\r\nContent-Disposition: form-data; name="f"; filename="a.txt"\r\n\r\n${LARGE.join("")}\r\n--b--\r\n`;

const REQUESTS: Sent[] = [
  { path: "/echo" },
  { path: "/echo?a=1", headers: JSON_TYPE, body: ORDER },
  { path: "/echo", headers: { ...JSON_TYPE, "transfer-encoding": "chunked" }, body: ORDER },
  { path: "/echo", headers: { ...JSON_TYPE, "transfer-encoding": "chunked" } },
  { path: "/echo", headers: { ...JSON_TYPE, "content-encoding": "gzip" }, body: gzipSync(ORDER) },
  { path: "/echo", headers: JSON_TYPE, body: "{" },
  { path: "/upload", headers: { "content-type": "multipart/form-data; boundary=b" }, body: UPLOAD },
  ...["/text", "/raw", "/empty", "/stream", "/large", "/large-stream"].map((path) => ({ path })),
];

const digest = (data: string | Buffer) => createHash("sha256").update(data).digest("hex");

/** What a client makes of a response. Our own fields and the time may differ. */
function view({ status, headers, body }: Received, ...ignored: string[]) {
  const isCompared = (name: string) =>
    !/^(date|x-ratelimit-.*|idempotent-replayed)$/.test(name) && !ignored.includes(name);
  const plain = headers["content-encoding"] === "gzip" ? gunzipSync(body) : body;
  return {
    status,
    headers: Object.fromEntries(Object.entries(headers).filter(([name]) => isCompared(name))),
    body: plain.length < 300 ? plain.toString() : digest(plain),
  };
}

/** With `asksForPlain`, a request with a key is to be answered as if it accepted no coding. */
async function assertAlike(
  bare: Post,
  guarded: Post,
  asksForPlain: boolean,
  ...notReplayed: string[]
): Promise<void> {
  for (const request of REQUESTS) {
    for (const coding of ["gzip", "identity"]) {
      const sent = {
        ...request,
        headers: { ...request.headers, "accept-encoding": coding, origin: "https://a.test" },
      };
      const labelled = (received: Received, ...ignored: string[]) => ({
        ...view(received, ...ignored),
        sent: [sent.path, sent.headers],
      });
      const plain = { ...sent, headers: { ...sent.headers, "accept-encoding": "identity" } };
      const [withoutKey, expected] = [await bare(sent), await bare(asksForPlain ? plain : sent)];
      const token = randomUUID();
      for (const [got, wanted] of [
        [await guarded(sent), withoutKey],
        [await guarded(sent, token), expected],
      ] as const) {
        // We may give the length of a body that would have come in chunks, but never lose one.
        const framing = wanted.headers["content-length"] ? [] : FRAMING;
        assert.deepEqual(labelled(got, ...framing), labelled(wanted, ...framing));
      }
      const replay = await guarded(sent, token);
      const ignored = [...FRAMING, ...notReplayed];
      if (sent.path.startsWith("/large")) assert.equal(replay.status, 410);
      else assert.deepEqual(labelled(replay, ...ignored), labelled(expected, ...ignored));
    }
  }
}

const EXPRESS_NEIGHBOURS: Record<string, () => RequestHandler> = {
  compression: () => compression(),
  cors: () => cors({ origin: true }),
  "cookie-session": () => cookieSession({ keys: ["k"] }),
  "express-session": () =>
    session({ secret: "k", genid: () => "id", resave: false, saveUninitialized: true }),
};

function expressApp(stack: RequestHandler[]) {
  const app = express().use(...stack, express.json());
  app.use((request, response, next) => {
    Object.assign(request.session ?? {}, { item: 7 });
    response.cookie("own", "1");
    next();
  });
  app.post("/echo", (request, response) =>
    response.json([request.query, digest(JSON.stringify(request.body ?? null))]),
  );
  app.post("/upload", multer().single("f"), (request, response) =>
    response.json(digest(request.file?.buffer ?? "")),
  );
  app.post("/text", (_request, response) => response.status(201).send(TEXT));
  app.post("/raw", (_request, response) => response.end("raw"));
  app.post("/empty", (_request, response) => response.writeHead(204, { "x-own": "1" }).end());
  app.post("/stream", (_request, response) => Readable.from([TEXT, TEXT]).pipe(response.type("text")));
  app.post("/large", (_request, response) => response.send(LARGE.join("")));
  app.post("/large-stream", (_request, response) => Readable.from(LARGE).pipe(response.type("text")));
  const answerPlainly: express.ErrorRequestHandler = (error, _request, response, next) =>
    error.status ? response.status(error.status).json(error.type) : next(error);
  return app.use(forExpress.answerErrors(), answerPlainly);
}

for (const [name, neighbour] of Object.entries(EXPRESS_NEIGHBOURS)) {
  for (const side of SIDES) {
    test(`Express behaves the same with ${name} ${side}`, async (t) => {
      const { rl } = await openAlone(t, "ioredis");
      const ours = [forExpress.rateLimit(rl, LIMITS), forExpress.idempotency(rl, IDEMPOTENCY)];
      const stack = side === "outside" ? [neighbour(), ...ours] : [...ours, neighbour()];
      // What outer middleware adds is not stored, and this one sets its cookie only if the handler has run.
      const notReplayed = name === "cookie-session" && side === "outside" ? ["set-cookie"] : [];
      await assertAlike(
        await serveExpress(t, expressApp([neighbour()])),
        await serveExpress(t, expressApp(stack)),
        side === "inside",
        ...notReplayed,
      );
    });
  }
}

type Install = (app: FastifyInstance) => Promise<unknown>;

const installNeighbours: Install = async (app) => {
  await app.register(fastifyCors, { origin: true });
  await app.register(fastifyCookie);
  await app.register(fastifyCompress);
  await app.register(fastifyMultipart);
};

async function fastifyApp(tmpdir: string, ...stack: Install[]) {
  const app = Fastify();
  for (const install of stack) await install(app);
  app.addHook("preHandler", async (_request, reply) => void reply.setCookie("own", "1"));
  app.post("/echo", async (request) => [request.query, digest(JSON.stringify(request.body ?? null))]);
  app.post("/upload", async (request) => {
    const { files } = await request.saveRequestFiles({ tmpdir });
    return files.map((file) => digest(readFileSync(file.filepath)));
  });
  app.post("/text", (_request, reply) => reply.code(201).send(TEXT));
  app.post(
    "/raw",
    (_request, reply) =>
      void reply
        .hijack()
        .raw.writeHead(200, reply.getHeaders() as OutgoingHttpHeaders)
        .end("raw"),
  );
  app.post("/empty", (_request, reply) => reply.code(204).header("x-own", "1").send());
  app.post("/stream", (_request, reply) => reply.type("text/plain").send(Readable.from([TEXT, TEXT])));
  app.post("/large", async () => LARGE.join(""));
  app.post("/large-stream", (_request, reply) => reply.type("text/plain").send(Readable.from(LARGE)));
  return app;
}

for (const side of SIDES) {
  test(`Fastify behaves the same with cors, cookie, compress and multipart ${side}`, async (t) => {
    const [{ rl }, tmpdir] = [await openAlone(t, "ioredis"), scratch(t)];
    const ours: Install = async (app) => {
      await app.register(forFastify.rateLimit(rl, LIMITS));
      await app.register(forFastify.idempotency(rl, IDEMPOTENCY));
    };
    const stack = side === "outside" ? [installNeighbours, ours] : [ours, installNeighbours];
    await assertAlike(
      await serveFastify(t, await fastifyApp(tmpdir, installNeighbours)),
      await serveFastify(t, await fastifyApp(tmpdir, ...stack)),
      // Its compression is a hook of each route, and so always stands inside.
      true,
    );
    await eventually("the uploads have left the disk", () => readdirSync(tmpdir).length === 0);
  });
}
