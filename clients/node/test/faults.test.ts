import assert from "node:assert/strict";
import { once } from "node:events";
import { fixed, LeaseLost, NotReplicated, slot, Unavailable } from "redis-rl";
import {
  eventually,
  MODULE,
  open,
  openAlone,
  startPair,
  startRelay,
  startSentinel,
  startServer,
  testEach,
  untilWaiting,
} from "./servers.js";

testEach("a lost reply neither repeats work nor fakes a loss", async (t, kind) => {
  const server = await startServer(t);
  const relay = await startRelay(t, server);
  const rl = await open(t, kind, relay);
  for (const command of ["RL.LOCK", "RL.RELEASE"]) {
    relay.loseReplyTo = command;
    assert.equal(await rl.withLock("k", (lock) => lock.reply.holds), 1);
    assert.equal(await server.run("EXISTS", "k"), 0);
  }
  relay.loseReplyTo = "RL.EXTEND";
  await rl.withLock("k", () => eventually("a renewal is lost", () => relay.lost === 3), { lease: "2s" });
  let runs = 0;
  for (const command of ["RL.IDEM", "RL.COMMIT"]) {
    relay.loseReplyTo = command;
    const pay = () => rl.once(command.toLowerCase(), "1h", () => ++runs, { lease: "1h" });
    await eventually("it is paid", pay);
    assert.equal(await pay(), runs);
  }
  assert.deepEqual([runs, relay.lost], [2, 5]);
});

testEach("a hung server ends calls and waits, and the holder hears of it", async (t, kind) => {
  const { rl, server } = await openAlone(t, kind, { whenDown: "allow", timeout: 600 });
  const lock = await rl.lock("k", { lease: 900 });
  const lost = once(lock.signal, "abort");
  server.signal("SIGSTOP");
  const refused = [
    rl.lock("a", { wait: 0, lease: "1h" }),
    rl.lock("b", { wait: 100 }),
    rl.reserve({ c: slot("1h") }),
  ];
  const [reply] = await Promise.all([
    rl.fixed("n", 1, "1h"),
    lost,
    ...refused.map((call) => assert.rejects(call, Unavailable)),
  ]);
  assert.deepEqual([reply.allowed, reply.unchecked], [true, true]);
  server.signal("SIGCONT");
  await assert.rejects(lock.release(), LeaseLost);
  await eventually("late grants are given back", async () => !(await server.run("EXISTS", "a", "b", "c")));
});

testEach(
  "a lock and a commit outlast a restart, and calls that timed out are not sent late",
  async (t, kind) => {
    const server = await startServer(t, [MODULE, "appendonly yes", "appendfsync always"]);
    const rl = await open(t, kind, server, { timeout: 500 });
    const lock = await rl.lock("k");
    const { promise: paying } = await new Promise<{ promise: Promise<string> }>((resolve) => {
      const promise: Promise<string> = rl.once("pay", "1h", () =>
        server.kill().then(() => (resolve({ promise }), "paid")),
      );
    });
    await assert.rejects(rl.fixed("first", 1, "1h"), Unavailable);
    await assert.rejects(rl.fixed("late", 1, "1h"), Unavailable);
    await server.start();
    assert.equal(await paying, "paid");
    assert.equal(await rl.once("pay", "1h", () => "twice"), "paid");
    await lock.release();
    assert.equal(await server.run("EXISTS", "k", "late"), 0);
  },
);

testEach("work does not start unless the replicas confirm its grant", async (t, kind) => {
  const [primary, replica] = await startPair(t);
  const rl = await open(t, kind, primary, { replicas: 1, replicaTimeout: 500 });
  const held = await rl.lock("k");
  assert.equal(await replica.run("EXISTS", "k"), 1);
  const waiter = assert.rejects(rl.lock("k"), NotReplicated);
  await untilWaiting(rl, "k");
  assert.equal(await rl.once("paid", "1h", () => replica.signal("SIGSTOP")), true);
  await held.release();
  const calls = [rl.once("pay", "1h", () => assert.fail()), rl.reserve({ s: slot(), n: fixed(9, "1h") })];
  await Promise.all([waiter, ...calls.map((call) => assert.rejects(call, NotReplicated))]);
  assert.equal(await primary.run("EXISTS", "k", "pay", "s"), 0);
  assert.deepEqual([(await rl.info("n"))?.used ?? 0, (await rl.info("paid"))?.status], [0, "done"]);
});

testEach("a holder and a waiter follow a Sentinel failover", async (t, kind) => {
  const [primary, replica] = await startPair(t);
  const sentinel = await startSentinel(t, primary);
  const knowsReplica = async () =>
    /master-link-status\W+ok/.test(JSON.stringify(await sentinel.run("SENTINEL", "REPLICAS", "main")));
  await eventually("Sentinel knows the replica", knowsReplica);
  const rl = await open(t, kind, sentinel, { topology: "sentinel", keyPrefix: "p:" });
  const held = await rl.lock("k", { lease: "15s" });
  const waiter = rl.lock("k", { wait: "2m" });
  await untilWaiting(rl, "k");
  await eventually("the replica has the lock", () => replica.run("EXISTS", "p:k"));
  await primary.kill();
  await eventually("the lock is renewed there", () => replica.stat("cmdstat_(?:rl.extend|RL.EXTEND):calls="));
  await untilWaiting(rl, "k");
  await held.release();
  assert.ok((await waiter).fence > held.fence);
  await (await waiter).release();
  assert.equal(await replica.run("EXISTS", "p:k"), 0);
});
