// The five commands through node-redis alone. Run it twice to see them refuse.

import { randomUUID } from "node:crypto";
import { createClient, createCluster } from "redis";

const url = process.env.REDIS_URL ?? "redis://127.0.0.1:6379";
const isCluster = Boolean(process.env.REDIS_CLUSTER);
const client = isCluster ? createCluster({ rootNodes: [{ url }] }) : createClient({ url });
await client.connect();

/** @type {(command: string, key: string, ...rest: (string | number)[]) => Promise<any>} */
const call = (command, key, ...rest) => {
  const words = [command, key, ...rest.map(String)];
  return isCluster ? client.sendCommand(key, false, words) : client.sendCommand(words);
};

for (const [command, key] of [
  ["RL.FIXED", "rate:fixed:ann"],
  ["RL.SLIDE", "rate:slide:ann"],
]) {
  const [allowed, , remaining, retryAfterMs] = await call(command, key, 1, "1m");
  console.log(command, allowed ? `allowed, ${remaining} left` : `refused for ${retryAfterMs} ms`);
}

{
  // Each attempt makes up its owner before the call, so a resent call has no second effect.
  const owner = randomUUID();
  const [allowed, status] = await call(
    "RL.PAGE",
    "export:ann",
    100,
    0,
    "1h",
    "MAXLIMIT",
    500,
    "OWNER",
    owner,
  );
  console.log("RL.PAGE", status);
  // Fetch the rows here. If that fails, send RL.RELEASE instead.
  if (allowed) await call("RL.COMMIT", "export:ann", owner);
}

{
  const owner = randomUUID();
  let [proceed, status, , , result] = await call(
    "RL.IDEM",
    "pay:42",
    "1d",
    "FINGERPRINT",
    "9.99 EUR",
    "OWNER",
    owner,
  );
  if (proceed) {
    result = "charged"; // Take the payment here. If that fails, send RL.RELEASE instead.
    const committed = await call("RL.COMMIT", "pay:42", owner, "RESULT", result);
    if (!committed) throw new Error("the lease ran out, and another worker took over");
  }
  console.log("RL.IDEM", status, result);
}

{
  // WAIT blocks the connection, which node-redis shares. In a server, wait on one from a pool.
  const [owner, hold] = [randomUUID(), randomUUID()];
  const [granted, fence] = await call("RL.LOCK", "job:report", owner, "30s", "ID", hold, "WAIT", "2s");
  if (granted) {
    try {
      console.log(`RL.LOCK held, with fence ${fence}`);
    } finally {
      await call("RL.RELEASE", "job:report", owner, "ID", hold);
    }
  }
}

await client.close();
