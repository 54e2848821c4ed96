// Runs jobs through the Node library or a rival on one ioredis client, and prints the seconds that they took.

import { createInterface } from "node:readline";
import { Redis } from "ioredis";
import { RateLimiterRedis } from "rate-limiter-flexible";
import { RL } from "redis-rl";
import Redlock from "redlock";

const IN_FLIGHT = 16;
const LOCK_RIVALS = 32;
const KEYS = 500;
const NEVER_REACHED = 1e9;
const WINDOW_S = 3_600;
const LEASE_MS = 30_000;
const LONGEST_WAIT_MS = 600_000;

// Each of these takes the client, and a function that gives an RL which is closed after the job.
// A limiter gives a function that says whether a call on a key was allowed.
const ourLimiter = (limit, rememberRefusals) => (_client, open) => {
  const rl = open({ rememberRefusals });
  return async (key) => (await rl.fixed(key, limit, WINDOW_S * 1_000)).allowed;
};

const flexibleLimiter = (points, inMemoryBlockOnConsumed) => (storeClient) => {
  const limiter = new RateLimiterRedis({ storeClient, points, duration: WINDOW_S, inMemoryBlockOnConsumed });
  return (key) =>
    limiter.consume(key).then(
      () => true,
      (refusal) => (refusal instanceof Error ? Promise.reject(refusal) : false),
    );
};

// A lock gives a function that runs some work under the lock at a key.
const ourLock = (waits) => (_client, open) => {
  const rl = open();
  const options = { lease: LEASE_MS, wait: waits ? LONGEST_WAIT_MS : 0 };
  return (key, work = () => true) => rl.withLock(key, work, options);
};

const theirLock = (waits) => (client) => {
  const redlock = new Redlock([client], { retryCount: waits ? -1 : 0 });
  return async (key, work = () => true) => {
    const lock = await redlock.acquire([key], LEASE_MS);
    const value = work();
    await lock.release();
    return value;
  };
};

async function secondsOf(workers, work) {
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: workers }, (_, worker) => work(worker)));
  return (performance.now() - startedAt) / 1_000;
}

const decisions = (keyOf, isAllowed) => async (decide, count) => {
  // This loads any script, and exhausts the flood's key.
  await decide("flood");
  let started = 0;
  return secondsOf(IN_FLIGHT, async (worker) => {
    while (started < count) {
      const key = keyOf(started++, worker);
      if ((await decide(key)) !== isAllowed) throw new Error(`${key} got the wrong decision`);
    }
  });
};

/** Also gives the fewest turns divided by the most. A rival's workers may still sleep after the last turn. */
async function handovers(withLock, count) {
  const turns = Array(LOCK_RIVALS).fill(0);
  const startedAt = performance.now();
  let taken = 0;
  let handed = 0;
  let holder = -1;
  let endedAt = startedAt;
  await secondsOf(LOCK_RIVALS, async (worker) => {
    const takeTurn = () => {
      if (++taken > count) return;
      turns[worker]++;
      if (holder !== worker) handed++;
      holder = worker;
      endedAt = performance.now();
    };
    while (taken < count) await withLock("contended", takeTurn);
  });
  return `${(endedAt - startedAt) / 1_000} ${Math.min(...turns) / Math.max(...turns)} ${handed}`;
}

const backlog = (rl, count) =>
  secondsOf(count, async () => {
    const reply = await rl.fixed("backlog", count, "1h", { wait: "2h" });
    if (!reply.allowed) throw new Error("a wait was refused");
  });

const JOBS = {
  fixed: {
    run: decisions((call) => `fixed:${call % KEYS}`, true),
    contenders: {
      "redis-rl": ourLimiter(NEVER_REACHED, false),
      "rate-limiter-flexible": flexibleLimiter(NEVER_REACHED),
    },
  },
  lock: {
    // Each worker has a lock of its own, so that none is refused.
    run: decisions((_call, worker) => `lock:${worker}`, true),
    contenders: { "redis-rl": ourLock(false), redlock: theirLock(false) },
  },
  flood: {
    run: decisions(() => "flood", false),
    // The rival's own memory of refusals is on too.
    contenders: { "redis-rl": ourLimiter(1, true), "rate-limiter-flexible": flexibleLimiter(1, 1) },
  },
  contended: { run: handovers, contenders: { "redis-rl": ourLock(true), redlock: theirLock(true) } },
  backlog: { run: backlog, contenders: { "redis-rl": (_client, open) => open() } },
};

async function runLine(line) {
  const [job, name, count] = line.split("\t");
  const make = JOBS[job]?.contenders[name];
  if (!make || !(Number(count) > 0)) throw new Error(`${line} is not a line of the list, a tab and a count`);
  const client = new Redis(process.env.REDIS_URL, { retryStrategy: null });
  let rl;
  const open = (settings) => (rl = new RL(client, { whenDown: "refuse", ...settings }));
  await client.ping();
  const figures = await JOBS[job].run(make(client, open), Number(count));
  await rl?.close();
  await client.quit();
  return figures;
}

if (process.argv[2] === "list") {
  for (const [job, { contenders }] of Object.entries(JOBS))
    for (const name of Object.keys(contenders)) console.log(`${job}\t${name}`);
} else if (process.argv.length === 2) {
  for await (const line of createInterface({ input: process.stdin }))
    console.log(String(await runLine(line)));
} else {
  console.error("usage: run.sh list, or run.sh with lines of JOB, NAME and COUNT between tabs as input");
  process.exitCode = 2;
}
