// Times one contender, with 16 calls in flight on one ioredis client.

import { randomUUID } from "node:crypto";
import { Redis } from "ioredis";
import { RateLimiterRedis } from "rate-limiter-flexible";
import { RL } from "redis-rl";
import Redlock from "redlock";

const IN_FLIGHT = 16;
const KEYS = 500;
const NEVER_REACHED = 1e9;
const WINDOW_S = 3_600;
const LEASE_MS = 30_000;

/** @type {(limiter: RateLimiterRedis, key: string) => Promise<boolean>} */
const consume = (limiter, key) =>
  limiter.consume(key).then(
    () => true,
    (refusal) => (refusal instanceof Error ? Promise.reject(refusal) : false),
  );

/** @type {(limit: number, rememberRefusals: boolean) => Contender} */
const ourLimiter = (limit, rememberRefusals) => (client) => {
  const rl = new RL(client, { whenDown: "refuse", rememberRefusals });
  return async (key) => (await rl.fixed(key, limit, WINDOW_S * 1_000)).allowed;
};

/** @type {(points: number, inMemoryBlockOnConsumed?: number) => Contender} */
const flexibleLimiter = (points, inMemoryBlockOnConsumed) => (storeClient) => {
  const limiter = new RateLimiterRedis({ storeClient, points, duration: WINDOW_S, inMemoryBlockOnConsumed });
  return (key) => consume(limiter, key);
};

/**
 * Gives a function that makes one decision, and says whether it was allowed.
 * @typedef {(client: Redis) => (key: string) => Promise<boolean>} Contender
 * @type {Record<string, Record<string, Contender>>}
 */
const JOBS = {
  fixed: {
    "redis-rl": ourLimiter(NEVER_REACHED, false),
    "rate-limiter-flexible": flexibleLimiter(NEVER_REACHED),
  },
  lock: {
    "redis-rl": (client) => {
      const rl = new RL(client, { whenDown: "refuse" });
      return (key) => rl.withLock(key, () => true, { lease: LEASE_MS, wait: 0 });
    },
    redlock: (client) => {
      const redlock = new Redlock([client], { retryCount: 0 });
      return async (key) => Boolean(await (await redlock.acquire([key], LEASE_MS)).release());
    },
  },
  // The rival's own memory of refusals is on too.
  flood: { "redis-rl": ourLimiter(1, true), "rate-limiter-flexible": flexibleLimiter(1, 1) },
};

/** @type {(job: string, contender: Contender, count: number) => Promise<number>} */
const measureSeconds = async (job, contender, count) => {
  const client = new Redis(process.env.REDIS_URL ?? "redis://127.0.0.1:6379", { retryStrategy: null });
  const [decide, run] = [contender(client), randomUUID().slice(0, 8)];
  // This connects, loads any script, and exhausts the flood's key.
  await decide(`${run}:0`);
  let started = 0;
  /** @param {number} worker */
  const work = async (worker) => {
    while (started < count) {
      // Each worker has a lock of its own, so that none is refused.
      const key = `${run}:${job === "fixed" ? started % KEYS : job === "lock" ? worker : 0}`;
      started++;
      if ((await decide(key)) === (job === "flood"))
        throw new Error(`${job} got the wrong decision on ${key}`);
    }
  };
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: IN_FLIGHT }, (_, worker) => work(worker)));
  const seconds = (performance.now() - startedAt) / 1_000;
  client.disconnect();
  return seconds;
};

const [job = "", name = "", count] = process.argv.slice(2);
const contender = JOBS[job]?.[name];
if (job === "list") {
  for (const [each, names] of Object.entries(JOBS))
    for (const one of Object.keys(names)) console.log(`${each}\t${one}`);
} else if (contender && Number(count) > 0) {
  console.log((await measureSeconds(job, contender, Number(count))).toFixed(6));
} else {
  console.error("usage: run.sh list | run.sh JOB NAME COUNT, with a job and a name from that list");
  process.exitCode = 2;
}
