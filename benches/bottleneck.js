// These are the workers of workers.py, on Bottleneck. It prints the times of each worker's grants.

import { setTimeout as sleep } from "node:timers/promises";
import Bottleneck from "bottleneck";
import Redis from "ioredis";

const { port, workers, workMs, runMs, limits } = JSON.parse(process.argv[2]);
const [[shortLimit, shortMs], [longLimit, longMs]] = limits;

// Bottleneck has no sliding window. A least gap and a reservoir are its way to state two limits.
const options = {
  id: "vendor",
  datastore: "ioredis",
  Redis,
  clientOptions: { host: "127.0.0.1", port },
  minTime: shortMs / shortLimit,
  reservoir: longLimit,
  reservoirRefreshAmount: longLimit,
  reservoirRefreshInterval: longMs,
};
const limiters = Array.from({ length: workers }, () => new Bottleneck(options));
await Promise.all(limiters.map((limiter) => limiter.ready()));
const start = performance.now();

async function work(limiter) {
  const grantsMs = [];
  while (performance.now() - start < runMs) {
    await limiter.schedule(() => {
      grantsMs.push(performance.now() - start);
      return sleep(workMs);
    });
  }
  return grantsMs;
}

console.log(JSON.stringify(await Promise.all(limiters.map(work))));
await Promise.all(limiters.map((limiter) => limiter.disconnect()));
