/** What a retry gets, after each way in which the first request can end. */

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { connect } from "node:http2";
import type { AddressInfo } from "node:net";
import { test, type TestContext } from "node:test";
import serverlessExpress from "@codegenie/serverless-express";
import timeout from "connect-timeout";
import express, { type Express } from "express";
import Fastify from "fastify";
import { fixed, type RL } from "redis-rl";
import * as forExpress from "redis-rl/express";
import * as forFastify from "redis-rl/fastify";
import serverlessHttp from "serverless-http";
import { eventually, HOST, open, openAlone, startServer } from "./servers.js";
import { JSON_TYPE, type Post, serveExpress, serveFastify } from "./web.js";

const FRAMEWORKS = ["express", "fastify"] as const;
const PAY = { path: "/pay" };
const KEY_OF_T1 = "idem:917148fa7fb45d26cff48fc2ce8673b4e38518a7505b42a9428bd35b37801eb7";
const caller = () => "ann";

interface Made {
  status?: number;
  headers?: Record<string, string>;
  body?: Buffer;
}

/** Serves `/pay` inside both middlewares, and inside the framework's usual timeout if `timeoutMs` is given. */
async function serve(
  t: TestContext,
  framework: string,
  rl: RL,
  handle: () => Made | Promise<Made>,
  { timeoutMs, retryStatuses }: { timeoutMs?: number; retryStatuses?: number[] } = {},
): Promise<Post> {
  const limits = { rules: () => ({ calls: fixed(100, "1h") }), standardFields: true };
  if (framework === "express") {
    const app = express().use(
      forExpress.rateLimit(rl, limits),
      forExpress.idempotency(rl, { caller, retryStatuses }),
    );
    if (timeoutMs) app.use(timeout(`${timeoutMs}ms`));
    app.post("/pay", async (_request, response) => {
      const { status = 200, headers = {}, body } = await handle();
      for (const [name, value] of Object.entries(headers)) response.append(name, value);
      response.status(status).end(body);
    });
    return serveExpress(t, app.use(forExpress.answerErrors()));
  }
  const app = Fastify({ handlerTimeout: timeoutMs }).setErrorHandler(forFastify.answerErrors());
  await app.register(forFastify.rateLimit(rl, limits));
  await app.register(forFastify.idempotency(rl, { caller, retryStatuses }));
  app.post("/pay", async (_request, reply) => {
    const { status = 200, headers = {}, body } = await handle();
    return reply.code(status).headers(headers).send(body);
  });
  return serveFastify(t, app);
}

for (const framework of FRAMEWORKS) {
  test(`a timeout answers while the handler runs on, and the retry does not run (${framework})`, async (t) => {
    const { rl } = await openAlone(t, "ioredis");
    let runs = 0;
    const hang = () => (runs++, once(new EventEmitter(), "never").then(() => ({})));
    const post = await serve(t, framework, rl, hang, { timeoutMs: 500 });
    assert.deepEqual([(await post(PAY, "t1")).status, (await post(PAY, "t1")).status, runs], [503, 409, 1]);
  });

  test(`a 503 frees the key only if it is listed (${framework})`, async (t) => {
    const { rl } = await openAlone(t, "ioredis");
    for (const [token, retryStatuses, second] of [
      ["t1", undefined, 409],
      ["t2", [503], 503],
    ] as const) {
      const post = await serve(t, framework, rl, () => ({ status: 503 }), {
        retryStatuses: retryStatuses && [...retryStatuses],
      });
      assert.deepEqual([(await post(PAY, token)).status, (await post(PAY, token)).status], [503, second]);
    }
  });

  test(`a result that is no stored response gets 410 (${framework})`, async (t) => {
    const { rl, server } = await openAlone(t, "ioredis");
    const post = await serve(t, framework, rl, () => assert.fail());
    const head = (fields: string) => `{"version": 1, ${fields}}\n`;
    const statuses = {
      charged: 410,
      "": 410,
      "null\n": 410,
      "charged\nby hand": 410,
      '{"version": "1"}\n': 410,
      [head('"status": 201, "headers": []').trim()]: 410,
      [head('"status": "201", "headers": []')]: 410,
      [head('"status": 201, "headers": [["a b", "1"]]')]: 410,
      [head('"status": 201, "headers": []')]: 201,
      '{"version": 2}\n': 500,
    };
    const ofNothing = Buffer.from(
      "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855".repeat(2),
      "hex",
    );
    for (const [result, status] of Object.entries(statuses)) {
      await server.run("DEL", KEY_OF_T1);
      await rl.idem(KEY_OF_T1, "1h", { owner: "a1", fingerprint: ofNothing });
      await rl.commit(KEY_OF_T1, "a1", { result });
      assert.equal((await post(PAY, "t1")).status, status, result);
    }
  });

  test(`a response that has a coding anyway is replayed unchanged (${framework})`, async (t) => {
    const { rl } = await openAlone(t, "ioredis");
    const body = Buffer.from("opaque");
    const post = await serve(t, framework, rl, () => ({ headers: { "content-encoding": "br" }, body }));
    await post(PAY, "t1");
    const replay = await post({ ...PAY, headers: { "accept-encoding": "gzip" } }, "t1");
    assert.deepEqual([replay.headers["content-encoding"], replay.body], ["br", body]);
  });

  test(`the fields of a proxied service and ours make one set (${framework})`, async (t) => {
    const { rl } = await openAlone(t, "ioredis");
    let made: Made = {};
    const post = await serve(t, framework, rl, () => made);
    for (const [status, remaining, expected] of [
      [200, "500", ["100", "99", '"rule1";q=100;w=3600']],
      [200, "3", ["900", "3", undefined]],
      [429, "500", ["900", "500", undefined]],
    ] as const) {
      made = {
        status,
        headers: { "x-ratelimit-limit": "900", "x-ratelimit-remaining": remaining, "x-ratelimit-reset": "1" },
      };
      const { headers } = await post(PAY);
      assert.deepEqual(
        [headers["x-ratelimit-limit"], headers["x-ratelimit-remaining"], headers["ratelimit-policy"]],
        expected,
      );
    }
  });
}

test("the 503 of a limit inside, before the handler has run, frees the key", async (t) => {
  const [{ rl }, limiter] = [await openAlone(t, "ioredis"), await startServer(t)];
  const limit = forExpress.rateLimit(await open(t, "ioredis", limiter), {
    rules: () => ({ n: fixed(9, "1h") }),
  });
  const app = express().use(forExpress.idempotency(rl, { caller }), limit);
  const post = await serveExpress(
    t,
    app.post("/pay", (_request, response) => response.end()),
  );
  await limiter.run("CONFIG", "SET", "min-replicas-to-write", 1);
  assert.equal((await post(PAY, "t1")).status, 503);
  await limiter.run("CONFIG", "SET", "min-replicas-to-write", 0);
  assert.equal((await post(PAY, "t1")).status, 200);
});

test("a timeout that answers before the claim is made leaves the handler unstarted and the key free", async (t) => {
  const { rl, server } = await openAlone(t, "ioredis");
  let runs = 0;
  const app = express().use(timeout("100ms"), forExpress.idempotency(rl, { caller }));
  const post = await serveExpress(
    t,
    app.post("/pay", () => runs++),
  );
  await server.run("CLIENT", "PAUSE", 60_000, "WRITE");
  assert.equal((await post(PAY, "t1")).status, 503);
  await server.run("CLIENT", "UNPAUSE");
  await eventually("the claim is released", () => server.stat("cmdstat_(?:rl.release|RL.RELEASE):calls="));
  assert.deepEqual([runs, await server.run("EXISTS", KEY_OF_T1)], [0, 0]);
});

test("an error after the response has begun cuts the connection, and keeps the claim", async (t) => {
  const { rl } = await openAlone(t, "ioredis");
  const app = express().use(forExpress.idempotency(rl, { caller, lease: 600, abandonAfter: 0 }));
  app.post("/pay", (_request, response) => {
    response.write("half");
    throw new Error("failed");
  });
  const post = await serveExpress(t, app.use(forExpress.answerErrors()));
  await assert.rejects(post(PAY, "t1"), { code: "ECONNRESET" });
  await eventually("its outcome is unknown", async () =>
    /not known/.test(String((await post(PAY, "t1")).body)),
  );
});

type Lambda = (event: object, context: object) => Promise<{ statusCode: number; body: string }>;
const ADAPTERS: Record<string, (app: Express) => unknown> = {
  "serverless-http": (app) => serverlessHttp(app),
  "serverless-express": (app) => serverlessExpress({ app }),
};

for (const [name, adapt] of Object.entries(ADAPTERS)) {
  test(`a request runs once behind ${name}`, async (t) => {
    const { rl } = await openAlone(t, "ioredis");
    let runs = 0;
    const app = express().use(forExpress.idempotency(rl, { caller }), express.json());
    app.post("/pay", (request, response) => response.status(201).json([++runs, request.body.cents]));
    const lambda = adapt(app) as Lambda;
    const pay = async (cents: number) => {
      const headers = { ...JSON_TYPE, "idempotency-key": "t1" };
      const requestContext = { http: { method: "POST", path: "/pay", sourceIp: HOST } };
      const event = { version: "2.0", rawPath: "/pay", rawQueryString: "", headers, requestContext };
      const { statusCode, body } = await lambda({ ...event, body: JSON.stringify({ cents }) }, {});
      return statusCode === 201 ? body : statusCode;
    };
    assert.deepEqual([await pay(500), await pay(500), await pay(900)], ["[1,500]", "[1,500]", 422]);
  });
}

test("Fastify on HTTP/2 reads a body that has no length", async (t) => {
  const { rl } = await openAlone(t, "ioredis");
  let runs = 0;
  const app = Fastify({ http2: true });
  await app.register(forFastify.idempotency(rl, { caller }));
  app.post("/pay", async (request) => [++runs, request.body]);
  await app.listen({ host: HOST, port: 0 });
  const session = connect(`http://${HOST}:${(app.server.address() as AddressInfo).port}`);
  t.after(() => (session.destroy(), app.close()));
  const pay = async (token: string, body: string) => {
    const headers = {
      ":method": "POST",
      ":path": "/pay",
      "content-type": "text/plain",
      "idempotency-key": token,
    };
    return (await session.request(headers).end(body).toArray()).join("");
  };
  assert.deepEqual(
    [await pay("t1", "5"), await pay("t1", "5"), await pay("t2", "")],
    ['[1,"5"]', '[1,"5"]', '[2,""]'],
  );
  assert.match(await pay("t1", "9"), /another request/);
});
