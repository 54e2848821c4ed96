import assert from "node:assert/strict";
import { once } from "node:events";
import {
  fixed,
  LeaseLost,
  LockRefused,
  PageRefused,
  RateLimited,
  type RequestRefused,
  ResultNotKept,
  slot,
} from "redis-rl";
import {
  eventually,
  ignore,
  MODULE,
  open,
  openAlone,
  startServer,
  testEach,
  untilWaiting,
} from "./servers.js";

const failure = new Error("the work failed");
const fail = () => Promise.reject(failure);
const refusedAs = (status: string) => (error: RequestRefused) => error.reply.status === status;

testEach("a lock is entered again on request, and `await using` releases it", async (t, kind) => {
  const { rl, server } = await openAlone(t, kind, { label: "web-1" });
  {
    await using lock = await rl.lock("k");
    const holder = async () => ((await rl.info("k"))?.holders as { owner: string }[])[0];
    assert.match(String((await holder())?.owner), /^web-1:[0-9a-f]{32}$/);
    await assert.rejects(rl.lock("k", { wait: 20 }), LockRefused);
    assert.equal(await rl.withLock("k", (inner) => inner.fence, { reenter: lock }), lock.fence);
  }
  assert.equal(await server.run("DBSIZE"), 0);
});

testEach("a loss is told by the signal, or by the release that finds it", async (t, kind) => {
  const { rl, server } = await openAlone(t, kind);
  const lock = await rl.lock("k", { lease: 600 });
  await Promise.all([once(lock.signal, "abort"), server.run("DEL", "k")]);
  assert.ok(lock.signal.reason instanceof LeaseLost);
  await assert.rejects(lock.release(), LeaseLost);
  const remove = () => server.run("DEL", "k");
  await assert.rejects(rl.withLock("k", remove), LeaseLost);
  await assert.rejects(rl.withReservation({ k: slot() }, remove), LeaseLost);
  await assert.rejects(rl.page("k", 1, 0, "1h", remove, { maxLimit: 1 }), LeaseLost);
});

testEach("a reservation renews its slot under a prefix, and settles also after an error", async (t, kind) => {
  const { rl, server } = await openAlone(t, kind, { keyPrefix: "p:" });
  const rules = { running: slot(900), tokens: fixed(1_000, "1h", { cost: 800 }) };
  const working = rl.withReservation(rules, async (reservation) => {
    await assert.rejects(rl.reserve(rules), RateLimited);
    await eventually(
      "it was renewed",
      async () => (await server.stat("cmdstat_(?:rl.extend|RL.EXTEND):calls=")) > 1,
    );
    reservation.check();
    reservation.report("tokens", 30);
    throw failure;
  });
  await assert.rejects(working, failure);
  assert.deepEqual([await server.run("GET", "p:tokens"), await rl.info("running")], ["30", null]);
});

testEach("once gives its value to duplicates, unless that cannot be stored", async (t, kind) => {
  const rl = await open(t, kind, await startServer(t, [`${MODULE} max-result-bytes 1024`]));
  let runs = 0;
  const pay = () => rl.once("k", "1h", () => ({ run: ++runs }), { wait: "1m", fingerprint: "a" });
  assert.deepEqual(await Promise.all([pay(), pay(), pay()]), Array(3).fill({ run: 1 }));
  await assert.rejects(rl.once("k", "1h", fail, { fingerprint: "b" }), refusedAs("mismatch"));

  for (const [key, value] of Object.entries({ large: "x".repeat(2_000), bigint: 1n })) {
    assert.equal(await rl.once(key, "1h", () => value), value);
    await assert.rejects(rl.once(key, "1h", fail), ResultNotKept);
  }
  await rl.once("void", "1h", ignore);
  assert.equal(await rl.once("void", "1h", fail), undefined);
});

testEach("a page counts only if its work succeeds, and may outlast its window", async (t, kind) => {
  const { rl } = await openAlone(t, kind);
  const options = { maxLimit: 10 };
  await assert.rejects(rl.page("k", 10, 0, "1h", fail, options), failure);
  await rl.page("k", 10, 0, "1h", (claim) => (claim.rows = 4), options);
  await assert.rejects(rl.page("k", 10, 0, "1h", fail, options), PageRefused);
  assert.equal((await rl.info("k"))?.next_offset, 4);
  const outlast = () => eventually("the window has ended", async () => !(await rl.info("short")));
  await rl.page("short", 1, 0, 400, outlast, { ...options, lease: 900 });
});

testEach("cancelling at each step leaves nothing behind", async (t, kind) => {
  const { rl, server } = await openAlone(t, kind);
  const takers: ((signal: AbortSignal, wait: number) => Promise<unknown>)[] = [
    (signal, wait) => rl.withLock("k", fail, { signal, wait }),
    (signal, wait) => rl.withReservation({ k: slot("1h", { wait }), n: fixed(9, "1h") }, fail, { signal }),
    (signal, wait) => rl.once("request", "1h", fail, { signal, wait }),
    (signal) => rl.page("page", 1, 0, "1h", fail, { signal, maxLimit: 1 }),
    (signal) => rl.reserve({ n: fixed(9, "1h") }, { signal }),
    (signal, wait) => rl.tryLock("k", "bob", "1h", { id: "1", signal, wait }),
    (signal, wait) => rl.tryReserve(`receipt:${wait}`, "1h", { n: fixed(9, "1h", { wait }) }, { signal }),
    (signal, wait) => rl.idem("request", "1h", { owner: "bob", lease: "1h", signal, wait }),
    (signal) => rl.tryPage("page", 1, 0, "1h", { owner: "bob", lease: "1h", signal, maxLimit: 1 }),
  ];
  const isClean = async () =>
    !(await server.run("EXISTS", "k", "request")) &&
    !(await rl.info("page"))?.claim_count &&
    !(await rl.info("n"))?.used;
  const cancel = async (take: (typeof takers)[number], wait: number, when: () => unknown) => {
    const cancelling = new AbortController();
    const taking = assert.rejects(take(cancelling.signal, wait), { name: "AbortError" });
    await when();
    cancelling.abort();
    await taking;
  };
  for (const take of takers) {
    await assert.rejects(take(AbortSignal.abort(), 0), { name: "AbortError" });
    for (const wait of [0, 60_000]) {
      // The call is on its way, and is granted after its caller has left.
      await server.run("CLIENT", "PAUSE", 60_000, "WRITE");
      await cancel(take, wait, () => eventually("it has arrived", () => server.stat("blocked_clients:")));
      await server.run("CLIENT", "UNPAUSE");
      await eventually("the paused calls have run", async () => !(await server.stat("blocked_clients:")));
      await eventually("nothing is held", isClean);
    }
  }
  for (const take of [takers[0], takers[1], takers[5]] as typeof takers) {
    const held = await rl.lock("k", { wait: 0 });
    await cancel(take, 60_000, () => untilWaiting(rl, "k"));
    await held.release();
    await eventually("nothing is held", isClean);
  }
  const cancelling = new AbortController();
  const stop = ({ signal }: { signal: AbortSignal }) => (cancelling.abort(), signal.throwIfAborted());
  await assert.rejects(
    rl.withLock("k", () => rl.once("request", "1h", stop, cancelling), cancelling),
    { name: "AbortError" },
  );
  assert.deepEqual([await rl.info("k"), (await rl.info("request"))?.status], [null, "busy"]);
});

testEach("a result that an operator has committed as plain text counts as not kept", async (t, kind) => {
  const { rl } = await openAlone(t, kind);
  await rl.idem("pay", "1h", { owner: "a1" });
  await rl.commit("pay", "a1", { result: "charged" });
  await assert.rejects(rl.once("pay", "1h", fail), ResultNotKept);
});

testEach("a settlement is tried until its receipt ends, and then reported", async (t, kind) => {
  const warnings: string[] = [];
  const { rl, server } = await openAlone(t, kind, { warn: (message) => warnings.push(message) });
  const reservation = await rl.reserve({ tokens: fixed(9, "1h", { cost: 5 }) }, { ttl: 500 });
  await server.run("CONFIG", "SET", "min-replicas-to-write", 1);
  reservation.report("tokens", 1);
  await reservation.release();
  await rl.close();
  assert.equal(await server.run("EXISTS", reservation.receipt), 0);
  assert.match(String(warnings.at(-1)), /could not be settled/);
});
