/** What a service can see and change in the middleware. */

import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import express from "express";
import Fastify from "fastify";
import { fixed, RateLimited, RequestRefused } from "redis-rl";
import * as forExpress from "redis-rl/express";
import * as forFastify from "redis-rl/fastify";
import { eventually, openAlone } from "./servers.js";
import { type Post, serveExpress, serveFastify } from "./web.js";

const PAY = { path: "/pay" };
const KEY_OF_T1 = "idem:917148fa7fb45d26cff48fc2ce8673b4e38518a7505b42a9428bd35b37801eb7";

interface Site {
  handle?: (request: object) => unknown;
  limits?: Partial<forExpress.RateLimitOptions<unknown>>;
  keys?: Partial<forExpress.IdempotencyOptions<unknown>>;
  /** Gives the body of a refusal. */
  refuse?: (refusal: forExpress.Refusal) => object;
}

/** Serves every POST inside both middlewares. A handler's value is its JSON body. */
async function serve(t: TestContext, framework: string, { handle = () => ({}), refuse, ...site }: Site) {
  const { rl, server } = await openAlone(t, "ioredis");
  const limits = { rules: () => undefined, ...site.limits };
  const keys = { caller: () => "ann", ...site.keys };
  let post: Post;
  if (framework === "express") {
    const onRefusal =
      refuse &&
      ((_request: unknown, response: express.Response, refusal: forExpress.Refusal) =>
        response.json(refuse(refusal)));
    const app = express()
      .use(forExpress.rateLimit(rl, { ...limits, onRefusal }))
      .use(forExpress.idempotency(rl, { ...keys, onRefusal }))
      .use(async (request, response) => void response.json(await handle(request)));
    post = await serveExpress(t, app.use(forExpress.answerErrors()));
  } else {
    const options: forFastify.RefusalOptions = { onRefusal: refuse && ((_, _reply, why) => refuse(why)) };
    const app = Fastify().setErrorHandler(forFastify.answerErrors());
    await app.register(forFastify.rateLimit(rl, { ...limits, ...options }));
    await app.register(forFastify.idempotency(rl, { ...keys, ...options }));
    post = await serveFastify(
      t,
      app.post("/*", async (request) => handle(request)),
    );
  }
  return { rl, server, post };
}

for (const [framework, { claimOf, reservationOf }] of Object.entries({
  express: forExpress,
  fastify: forFastify,
})) {
  test(`a handler can keep its claim, and the next sees that it is recovered (${framework})`, async (t) => {
    const handle = (request: object) => {
      const claim = claimOf(request);
      if (claim?.status === "new") claim.keep();
      return [claim?.status, claim?.attempt];
    };
    const { post } = await serve(t, framework, { handle, keys: { lease: 600, wait: "1m", takeover: true } });
    const bodies = [];
    for (const token of [undefined, "t1", "t1", "t1"]) bodies.push(String((await post(PAY, token)).body));
    assert.deepEqual(bodies, ["[null,null]", '["new",1]', '["recovered",2]', '["recovered",2]']);
  });

  test(`the note names the request, and a long path is cut (${framework})`, async (t) => {
    const handle = async () => (await rl.scan({ status: "busy" }).next()).value?.info;
    const { rl, post }: Awaited<ReturnType<typeof serve>> = await serve(t, framework, { handle });
    const noteOf = async (path: string) => JSON.parse(String((await post({ path }, "t1")).body)).note;
    assert.equal(await noteOf("/caf%C3%A9?secret=1"), "POST /café t1");
    assert.equal(await noteOf(`/${"x".repeat(2_000)}`), `POST /${"x".repeat(1_015)} t1`);
  });

  test(`a write without a required key gets 400 (${framework})`, async (t) => {
    const { post } = await serve(t, framework, { keys: { required: true } });
    const { status, body } = await post(PAY);
    assert.deepEqual([status, String(body)], [400, '{"detail": "This request needs an Idempotency-Key."}']);
    assert.equal((await post(PAY, "t1")).status, 200);
    const other = await serve(t, framework, { keys: { required: true, methods: ["PUT"] } });
    assert.equal((await other.post(PAY)).status, 200);
  });

  test(`an API writes its own refusals, and the fields are still set (${framework})`, async (t) => {
    let runs = 0;
    const { post } = await serve(t, framework, {
      handle: () => ++runs,
      limits: { rules: () => ({ calls: fixed(3, "1h") }) },
      keys: { required: true },
      refuse: ({ status, error }) => ({ code: status, kind: error?.name }),
    });
    await post(PAY, "t1");
    const refusals = [await post(PAY), await post({ path: "/pay?more" }, "t1"), await post(PAY, "t2")];
    assert.deepEqual(
      refusals.map(({ status, body }) => [status, JSON.parse(String(body))]),
      [
        [400, { code: 400 }],
        [422, { code: 422, kind: RequestRefused.name }],
        [429, { code: 429, kind: RateLimited.name }],
      ],
    );
    const headers = refusals[2]?.headers ?? {};
    assert.deepEqual(
      [headers["x-ratelimit-remaining"], Number(headers["retry-after"]) > 0, runs],
      ["0", true, 1],
    );
  });

  test(`real costs are settled before the response ends, and a failure is free (${framework})`, async (t) => {
    let runs = 0;
    const handle = (request: object) => {
      const reservation = reservationOf(request);
      assert.throws(() => reservation?.report("other", 1), RangeError);
      if (++runs === 1) return reservation?.report("tokens", 30) ?? {};
      reservation?.refund();
      throw new Error("the model is down");
    };
    const rules = () => ({ tokens: fixed(1_000, "1h", { cost: 800 }) });
    const { post, server } = await serve(t, framework, { handle, limits: { rules, reserve: true } });
    for (const status of [200, 500])
      assert.deepEqual([(await post(PAY)).status, await server.run("GET", "tokens")], [status, "30"]);
  });

  test(`a handler that never answers loses its claim after its client has left (${framework})`, async (t) => {
    const leaving = new AbortController();
    const handle = () => new Promise(() => leaving.abort());
    const { rl, post } = await serve(t, framework, { handle, keys: { lease: 600, abandonAfter: 100 } });
    await assert.rejects(post({ ...PAY, signal: leaving.signal }, "t1"), { name: "AbortError" });
    await eventually("the claim lapses", async () => (await rl.info(KEY_OF_T1))?.status === "unknown");
  });
}

test("Fastify's limit can stand before authentication, or after the body is parsed", async (t) => {
  const { rl } = await openAlone(t, "ioredis");
  const expected = { onRequest: [401, 429], preParsing: [401, 401], preValidation: [401, 401] };
  for (const [hook, statuses] of Object.entries(expected)) {
    const app = Fastify();
    await app.register(
      forFastify.rateLimit(rl, { rules: () => ({ [hook]: fixed(1, "1h") }), hook: hook as never }),
    );
    app.addHook("onRequest", async (_request, reply) => reply.code(401).send()).post("/pay", () => "paid");
    const post = await serveFastify(t, app);
    assert.deepEqual([(await post(PAY)).status, (await post(PAY)).status], statuses, hook);
  }

  const app = Fastify();
  const rules = ({ body }: { body: unknown }) => ({ [String(body)]: fixed(1, "1h") });
  await app.register(forFastify.rateLimit(rl, { rules, hook: "preHandler" }));
  const post = await serveFastify(
    t,
    app.post("/pay", () => "paid"),
  );
  const statuses = [];
  for (const body of ["ann", "bob", "ann"])
    statuses.push((await post({ ...PAY, body, headers: { "content-type": "text/plain" } })).status);
  assert.deepEqual(statuses, [200, 200, 429]);
  assert.throws(() => forFastify.rateLimit(rl, { rules, hook: "onSend" as never }), /hook must be/);
});
