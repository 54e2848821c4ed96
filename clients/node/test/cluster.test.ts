import assert from "node:assert/strict";
import { test } from "node:test";
import { fixed, slot, Unavailable } from "redis-rl";
import {
  ALL_KINDS,
  eventually,
  HOST,
  KINDS,
  open,
  startCluster,
  startClusterReplica,
  untilWaiting,
} from "./servers.js";

for (const kind of KINDS) {
  test(`a cluster (${kind})`, async (whole) => {
    const nodes = await startCluster(whole);
    const [first] = nodes;

    await whole.test("calls go straight to their node, whatever braces their keys hold", async (t) => {
      for (const keyPrefix of ["", "p:", "{p}:", "p{"]) {
        const rl = await open(t, kind, first, { topology: "cluster", keyPrefix });
        for (const key of ["a", "b", "{t}x", "a}b", "}{", "{}x", "é".repeat(300), `${"x".repeat(200)}{t}`]) {
          await rl.withReservation({ [key]: slot("1m", { wait: "1m" }) }, () => rl.info(key));
          await rl.withLock(key, () => rl.fixed(`n${key}`, 9, "1h"));
        }
        const found = new Set<string>();
        for await (const { key } of rl.scan({ match: "n*", kind: "fixed" })) found.add(key);
        assert.equal(found.size, 8);
      }
      for (const node of nodes) {
        assert.ok(Number(await node.run("DBSIZE")) > 0);
        assert.equal(await node.stat("errorstat_MOVED:count="), 0);
      }
    });

    await whole.test("a holder and waiters follow their slot as it moves", async (t) => {
      const rl = await open(t, kind, first, { topology: "cluster" });
      const hashSlot = Number(await first.run("CLUSTER", "KEYSLOT", "{move}"));
      const [from, to] = hashSlot < 8192 ? nodes : [nodes[1], first];
      const [fromId, toId] = [
        String(await from.run("CLUSTER", "MYID")),
        String(await to.run("CLUSTER", "MYID")),
      ];
      const held = await rl.lock("{move}k", { lease: "3s" });
      const waiter = rl.withLock("{move}k", (lock) => lock.fence, { wait: "2m" });
      await untilWaiting(rl, "{move}k");
      await to.run("CLUSTER", "SETSLOT", hashSlot, "IMPORTING", fromId);
      await from.run("CLUSTER", "SETSLOT", hashSlot, "MIGRATING", toId);
      await from.run("MIGRATE", HOST, to.port, "{move}k", 0, 60_000);
      await eventually("a renewal follows ASK", () => to.stat("cmdstat_(?:rl.extend|RL.EXTEND):calls="));
      assert.equal(await rl.once("{move}pay", "1h", () => "paid", { wait: "1m" }), "paid");
      for (const node of [to, from]) await node.run("CLUSTER", "SETSLOT", hashSlot, "NODE", toId);
      await untilWaiting(rl, "{move}k");
      await held.release();
      assert.ok((await waiter) > held.fence);
      assert.equal(await to.run("EXISTS", "{move}k"), 0);
    });

    await whole.test("a slot without a node is an outage", async (t) => {
      const hashSlot = Number(await first.run("CLUSTER", "KEYSLOT", "{hole}"));
      for (const node of nodes) await node.run("CONFIG", "SET", "cluster-require-full-coverage", "no");
      await nodes[hashSlot < 8192 ? 0 : 1].run("CLUSTER", "DELSLOTS", hashSlot);
      const rl = await open(t, kind, nodes[hashSlot < 8192 ? 0 : 1], {
        topology: "cluster",
        whenDown: "allow",
        timeout: 300,
      });
      assert.ok((await rl.all({ "{hole}": fixed(1, "1m") })).unchecked);
      await assert.rejects(rl.lock("{hole}"), Unavailable);
    });
  });
}

for (const signal of ["SIGKILL", "SIGSTOP"] as const) {
  test(`commits and leases of quiet clients reach the replica that takes over after ${signal}`, async (t) => {
    const [primary, other] = await startCluster(t);
    const replica = await startClusterReplica(t, primary, other);
    const workers = [];
    for (const kind of ALL_KINDS) {
      // Each has a client of its own, so that neither finds the new primary for the other.
      const payer = await open(t, kind, other, { topology: "cluster" });
      const holder = await open(t, kind, other, { topology: "cluster" });
      workers.push({ kind, payer, holder });
    }
    let endWork = () => {};
    const work = new Promise<string>((resolve) => (endWork = () => resolve("paid")));
    let working = 0;
    const payments = workers.map(({ kind, payer }) =>
      payer.once(`{b}pay ${kind}`, "1h", () => (working++, work), { lease: "20s" }),
    );
    const locks = await Promise.all(
      workers.map(({ kind, holder }) => holder.lock(`{b}lock ${kind}`, { lease: "6s" })),
    );
    await eventually("the replica has confirmed all", () => working === workers.length);
    primary.signal(signal);
    endWork();
    await replica.run("CLUSTER", "FAILOVER", "TAKEOVER");
    await eventually(
      "the other node knows",
      async () => !String(await other.run("CLUSTER", "SLOTS")).includes(`,${primary.port},`),
    );
    await Promise.all(payments);
    for (const { kind, payer } of workers)
      assert.equal(await payer.once(`{b}pay ${kind}`, "1h", () => "twice"), "paid", kind);
    await eventually(
      "each lock is renewed there",
      async () => (await replica.stat("cmdstat_(?:rl.extend|RL.EXTEND):calls=")) >= locks.length,
    );
    for (const lock of locks) await lock.release();
  });
}
