import assert from "node:assert/strict";
import { test } from "node:test";
import { Redis } from "ioredis";
import { Redis as Redis5 } from "ioredis5";
import { bucket, fixed, ModuleMissing, RL, slide, slot } from "redis-rl";
import { createClient } from "redis5";
import { eventually, HOST, ignore, MODULE, open, openAlone, startServer, testEach } from "./servers.js";

test("rules are built from values, and text cannot become an option", () => {
  const windows = [1_500, 0.2, (0.1 + 0.2) * 1_000, "1h30m", "2 hours", "PT1M", "1.5s"];
  const expectedMs = [1_500, 1, 300, 5_400_000, 7_200_000, 60_000, 1_500];
  assert.deepEqual(
    windows.map((window) => String(fixed(1, window))),
    expectedMs.map((ms) => `FIXED 1 ${ms}ms`),
  );
  assert.equal(
    String(bucket(9, "1s", { burst: 2, cost: 3, wait: "2s" })),
    "BUCKET 9 1000ms BURST 2 COST 3 WAIT 2000ms",
  );
  for (const window of ["60", "1M", "P1M", "1mo", "1m FORCE", "", 0, NaN, Infinity])
    assert.throws(() => slide(1, window), /window must be/);
  for (const cost of ["9 FORCE", 2.5, -1, NaN, null, ""])
    assert.throws(() => slide(1, "1m", { cost: cost as number }), /cost must be/);
  assert.throws(() => fixed(1, "1d", { align: "UTC FORCE" }), /align must be/);
});

testEach("each command has a typed reply, under the client's prefix", async (t, kind) => {
  const server = await startServer(t, [`${MODULE} cl-throttle yes`]);
  const rl = await open(t, kind, server, { keyPrefix: "p*:" });
  const other = await open(t, kind, server, { keyPrefix: "pq:" });
  const first = {
    allowed: true,
    limit: 2,
    remaining: 1,
    retryAfterMs: 0,
    resetAfterMs: 60_000,
    rules: [],
    unchecked: false,
  };
  for (const each of [rl, other]) assert.deepEqual(await each.fixed("f", 2, "1m"), first);
  assert.equal((await rl.fixed("month", 5, "1mo", { align: "Europe/Berlin" })).remaining, 4);
  assert.equal((await rl.slide("s", 5, "1m", { cost: 6, grain: "1s" })).retryAfterMs, -1);
  assert.equal((await rl.bucket("b", 5, "1m", { burst: 9 })).remaining, 8);
  assert.deepEqual(
    (await rl.all({ f: fixed(2, "1m"), s: slide(5, "1m") })).rules.map((rule) => rule.remaining),
    [0, 4],
  );
  assert.deepEqual(await rl.throttle("t", 1, 1, 60), first);
  assert.deepEqual(await rl.top(), [{ key: "s", refusals: 1 }]);

  const result = Buffer.from([0xff, 0, 0xfe]);
  assert.equal((await rl.idem("i", "1h", { owner: "o", fingerprint: result })).status, "new");
  assert.equal(await rl.extend("i", "o", "1m"), 60_000);
  assert.ok(await rl.commit("i", "o", { result }));
  assert.deepEqual((await rl.idem("i", "1h", { fingerprint: result })).result, result);
  assert.equal((await rl.tryPage("p", 10, 0, "1h", { maxLimit: 5 })).status, "oversize");

  await rl.override("f", 7, "1h");
  assert.equal(await rl.ban("f", "1m"), 60_000);
  assert.equal(((await rl.info("f"))?.override as { limit: number }).limit, 7);
  assert.deepEqual(
    [await rl.unban("f"), await rl.removeOverride("f"), await rl.info("none")],
    [true, true, null],
  );
  await rl.override("b", 7, "1h");
  assert.equal((await rl.scan({ status: "overridden" }).next()).value?.key, "b");
  assert.deepEqual([(await rl.top({ match: "s*" })).length, await rl.top({ match: "x*" })], [1, []]);
  const found = [];
  for await (const { key } of rl.scan({ kind: "fixed" })) found.push(key);
  assert.deepEqual(found.sort(), ["f", "month"]);
  assert.deepEqual(
    ((await server.run("KEYS", "*")) as string[]).filter((key) => !key.startsWith("p*:")),
    ["pq:f"],
  );
  await assert.rejects(rl.fixed(undefined as never, 1, "1m"), /key must be a string/);
  await assert.rejects(rl.all({ k: "FIXED 1 1m" as never }), /must come from fixed/);
});

test("a remembered refusal is repeated only to the same key and rule", async (t) => {
  const { rl } = await openAlone(t, "ioredis", { rememberRefusals: true });
  assert.equal((await rl.fixed("k", 1, "1h", { cost: 2 })).allowed, false);
  assert.ok((await rl.fixed("k", 2, "1h", { cost: 2 })).allowed);
  assert.equal((await rl.all({ k: fixed(2, "1h") })).allowed, false);
  assert.ok((await rl.all({ other: fixed(2, "1h") })).allowed);
});

testEach("a missing module never lets a call pass", async (t, kind) => {
  const bare = await open(t, kind, await startServer(t, []), { whenDown: "allow" });
  await assert.rejects(bare.fixed("k", 1, "1m"), ModuleMissing);
  await assert.rejects(bare.lock("k"), ModuleMissing);
});

test("version 5 of both packages works, as do other settings of a client", async (t) => {
  const node = { host: HOST, port: (await startServer(t)).port };
  const ioredis = [
    new Redis5({ ...node, db: 2, stringNumbers: true, commandTimeout: 5_000 }),
    new Redis({ ...node, db: 3, protocol: 3, replyMapping: "resp3" }),
  ];
  const nodeRedis = await createClient({ socket: node, database: 4 }).on("error", ignore).connect();
  t.after(() => (ioredis.forEach((client) => client.on("error", ignore).disconnect()), nodeRedis.destroy()));
  for (const client of [...ioredis, nodeRedis]) {
    await using rl = new RL(client, { whenDown: "refuse" });
    const held = await rl.reserve({ k: slot() });
    const waiter = rl.lock("k");
    await eventually("it waits", async () => Number((await rl.info("k"))?.waiting) === 1);
    await held.release();
    await using lock = await waiter;
    assert.ok(lock.fence > Number(held.reply.rules[0]?.fence));
  }
});
