/** What the shared scenarios leave out of waiting: restarts, signals, and Node's own options. */

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { fixed, LockRefused, RateLimited, type RL, slot } from "redis-rl";
import {
  eventually,
  MODULE,
  open,
  openAlone,
  type Server,
  startServer,
  testEach,
  untilWaiting,
} from "./servers.js";

const DURABLE = [MODULE, "appendonly yes", "appendfsync always"];

const holdElsewhere = (server: Server) => server.run("RL.LOCK", "k", "other", "1h");
const release = (server: Server) => server.run("RL.RELEASE", "k", "other");
const numbers = (count: number) => [...Array(count).keys()];

/** Starts waiters for the lock, and gives their numbers in the order in which they got it. */
async function queueUp(rl: RL, count: number): Promise<number[]> {
  const order: number[] = [];
  const takeTurn = (turn: number) => rl.withLock("k", () => order.push(turn), { wait: Infinity });
  await Promise.all(numbers(count).map(takeTurn));
  return order;
}

testEach("calls that start together keep their order, also across a restart", async (t, kind) => {
  const server = await startServer(t, DURABLE);
  const rl = await open(t, kind, server, { label: "a label\twith spaces" });
  await holdElsewhere(server);
  const order = queueUp(rl, 150);
  await untilWaiting(rl, "k", 150);
  await server.kill();
  await server.start();
  await server.run("CONFIG", "SET", "appendfsync", "no");
  await untilWaiting(rl, "k", 150);
  await release(server);
  assert.deepEqual(await order, numbers(150));
});

test("a server that has lost a call does not prolong its wait", async (t) => {
  const server = await startServer(t, DURABLE);
  const rl = await open(t, "ioredis", server);
  await holdElsewhere(server);
  const refused = assert.rejects(rl.lock("k", { wait: "4s" }), LockRefused);
  await untilWaiting(rl, "k");
  await server.run("SET", "a second", "", "PX", 1_000);
  await eventually("a second has passed", async () => !(await server.run("EXISTS", "a second")));
  await server.kill();
  await server.start();
  await refused;
  assert.equal(await server.stat("cmdstat_(?:rl.cancel|RL.CANCEL):calls="), 1);
});

testEach("a grant that a full server cannot hand over is taken all the same", async (t, kind) => {
  const server = await startServer(t);
  const rl = await open(t, kind, server, { whenDown: "allow" });
  await rl.fixed("k", 1, "1h");
  const waiter = rl.fixed("k", 1, "1h", { wait: "2h" });
  await untilWaiting(rl, "k");
  // These arrive together, so the server is full before the call can be collected.
  await server.runTogether(["RL.OVERRIDE", "k", 2, "1h"], ["CONFIG", "SET", "maxmemory", 1]);
  const { allowed, unchecked } = await waiter;
  assert.deepEqual([allowed, unchecked, (await rl.info("k"))?.used], [true, false, 2]);
  assert.ok(await server.stat("errorstat_OOM:count="));
});

testEach("closing ends waits, and leaves no waiter and no connection", async (t, kind) => {
  const { rl, server } = await openAlone(t, kind);
  await holdElsewhere(server);
  const waiter = assert.rejects(rl.lock("k"), /closed/);
  await eventually("the inbox is read", () => server.stat("blocked_clients:"));
  await Promise.all([rl.close(), waiter]);
  assert.equal(await server.stat("rl_waiters:"), 0);
  await eventually("two clients are left", async () => (await server.stat("connected_clients:")) === 2);
});

test("waiters that share a signal add one listener to it, and all end with it", async (t) => {
  const { rl, server } = await openAlone(t, "ioredis");
  await holdElsewhere(server);
  const shutdown = new AbortController();
  const waiters = numbers(20).map(() => assert.rejects(rl.lock("k", shutdown), { name: "AbortError" }));
  await untilWaiting(rl, "k", 20);
  assert.equal(getEventListeners(shutdown.signal, "abort").length, 1);
  shutdown.abort();
  await Promise.all(waiters);
  await untilWaiting(rl, "k", 0);
  assert.equal(getEventListeners(shutdown.signal, "abort").length, 0);
});

test("a whole call waits, an urgent one passes it, and a slot has a weight", async (t) => {
  const { rl } = await openAlone(t, "ioredis");
  const heavy = { k: slot("1h", { permits: 10, cost: 6 }), n: fixed(9, "1h") };
  const first = await rl.reserve(heavy);
  const order: string[] = [];
  const batch = rl.withReservation(heavy, () => order.push("batch"), { wait: "1m" });
  const urgent = rl.withReservation(heavy, () => order.push("urgent"), { wait: "1m", priority: 5 });
  await untilWaiting(rl, "k", 2);
  const impatient = { ...heavy, k: slot("1h", { permits: 10, cost: 6, wait: 0 }) };
  await assert.rejects(rl.reserve(impatient, { wait: "1h" }), RateLimited);
  await assert.rejects(rl.all({ n: fixed(9, "1h") }, { priority: 101 }), /priority must be/);
  await first.release();
  await Promise.all([batch, urgent]);
  assert.deepEqual(order, ["urgent", "batch"]);
});
