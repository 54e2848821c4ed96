/** Real servers on loopback, and clients of both packages. All end with their test. */

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Cluster, Redis } from "ioredis";
import { createClient, createCluster, createSentinel } from "redis";
import { type RedisClient, RL, type Settings } from "redis-rl";

export const ROOT = resolve(__dirname, "../../..");
export const HOST = "127.0.0.1";
export const MODULE = `loadmodule "${ROOT}/target/release/libredis_rl.so"`;
export const KINDS = ["ioredis", "node-redis"] as const;
export type Kind = (typeof KINDS)[number];
// Far beyond what anything takes. It only keeps a failure from hanging.
export const PATIENCE_MS = 1_000 * Number(process.env.RL_PATIENCE_S ?? 60);

const children = new Set<ChildProcess>();
const directories = new Set<string>();
// An interrupted run leaves nothing either.
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  for (const directory of directories) rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
export const ignore = () => {};

export function testEach(name: string, run: (t: TestContext, kind: Kind) => Promise<void>): void {
  for (const kind of KINDS) test(`${name} (${kind})`, { timeout: 2 * PATIENCE_MS }, (t) => run(t, kind));
}

export async function eventually(what: string, holds: () => unknown): Promise<void> {
  for (
    const giveUpAt = Date.now() + PATIENCE_MS;
    !(await Promise.resolve().then(holds).catch(ignore));
    await sleep(5)
  ) {
    if (Date.now() > giveUpAt) throw new Error(`gave up waiting until ${what}`);
  }
}

export async function freePort(): Promise<number> {
  const probe = createServer().listen(0, HOST);
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

export function scratch(t: TestContext): string {
  const directory = mkdtempSync(join(tmpdir(), "redis-rl-"));
  directories.add(directory);
  t.after(() => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }));
  return directory;
}

export type Server = Awaited<ReturnType<typeof startServer>>;

export async function startServer(t: TestContext, config = [MODULE], ...flags: string[]) {
  const port = await freePort();
  const admin = new Redis({
    host: HOST,
    port,
    lazyConnect: true,
    retryStrategy: () => 10,
    maxRetriesPerRequest: 0,
    disconnectTimeout: 0,
  });
  admin.on("error", ignore);
  let child: ChildProcess;
  const server = {
    port,
    run: (name: string, ...words: (string | number)[]) => admin.call(name, ...words),
    stat: async (pattern: string) =>
      Number(new RegExp(`${pattern}(\\d+)`).exec(await admin.info("everything"))?.[1] ?? 0),
    signal: (name: NodeJS.Signals) => child.kill(name),
    async start() {
      children.add(
        (child = spawn(process.env.RL_SERVER ?? "redis-server", ["redis.conf", ...flags], {
          cwd,
          stdio: "ignore",
        })),
      );
      await eventually("the server answers", () => admin.ping());
    },
    async kill() {
      if (child.kill("SIGKILL")) await once(child, "exit");
    },
  };
  t.after(() => (admin.disconnect(), server.kill()));
  const cwd = scratch(t);
  const lines = [`bind ${HOST}`, `port ${port}`, 'save ""', ...config];
  writeFileSync(join(cwd, "redis.conf"), `${lines.join("\n")}\n`);
  await server.start();
  return server;
}

export async function startPair(t: TestContext): Promise<[Server, Server]> {
  const primary = await startServer(t, [MODULE, "repl-diskless-sync-delay 0"]);
  const replica = await startServer(t, [MODULE, `replicaof ${HOST} ${primary.port}`]);
  await eventually("the replica confirms writes", async () => {
    await primary.run("SET", "linked", 1, "PX", 1);
    return (await primary.run("WAIT", 1, 100)) === 1;
  });
  return [primary, replica];
}

/** The first node has the slots below 8192, and the second has the rest. */
export async function startCluster(t: TestContext): Promise<[Server, Server]> {
  const busPort = await freePort();
  const first = await startServer(t, [MODULE, "cluster-enabled yes", `cluster-port ${busPort}`]);
  const second = await startServer(t, [MODULE, "cluster-enabled yes", `cluster-port ${await freePort()}`]);
  await first.run("CLUSTER", "ADDSLOTSRANGE", 0, 8191);
  await second.run("CLUSTER", "ADDSLOTSRANGE", 8192, 16383);
  await second.run("CLUSTER", "MEET", HOST, first.port, busPort);
  for (const node of [first, second]) {
    await eventually("the cluster is up", async () =>
      String(await node.run("CLUSTER", "INFO")).includes("state:ok"),
    );
  }
  return [first, second];
}

/** A relay that can cut a connection in place of passing on the reply to a command. */
export async function startRelay(t: TestContext, server: Server) {
  const sockets = new Set<Socket>();
  const relay = { port: 0, loseReplyTo: "", lost: 0 };
  const listener = createServer((near) => {
    const far = connect(server.port, HOST);
    let isLosing = false;
    for (const socket of [near, far])
      sockets.add(socket.on("error", ignore).on("close", () => (near.destroy(), far.destroy())));
    near.on("data", (data) => {
      if (relay.loseReplyTo && data.includes(relay.loseReplyTo)) [isLosing, relay.loseReplyTo] = [true, ""];
      far.write(data);
    });
    far.on("data", (data) => (isLosing ? (relay.lost++, near.destroy()) : near.write(data)));
  }).listen(0, HOST);
  t.after(() => (listener.close(), sockets.forEach((socket) => socket.destroy())));
  await once(listener, "listening");
  relay.port = (listener.address() as AddressInfo).port;
  return relay;
}

type Setup = Partial<Settings> & { keyPrefix?: string; topology?: "cluster" | "sentinel" };

export async function open(t: TestContext, kind: Kind, { port }: { port: number }, setup: Setup = {}) {
  const { keyPrefix, topology } = setup;
  const node = { host: HOST, port };
  let client: RedisClient;
  if (kind === "ioredis") {
    const place = topology ? { sentinels: [node], name: "main" } : node;
    const own =
      topology === "cluster"
        ? new Cluster([node], { keyPrefix, enableAutoPipelining: true })
        : new Redis({
            ...place,
            keyPrefix,
            retryStrategy: () => 10,
            maxRetriesPerRequest: null,
            disconnectTimeout: 0,
          });
    t.after(() => own.disconnect());
    await once(own.on("error", ignore), "ready");
    client = own;
  } else {
    const own =
      topology === "cluster"
        ? createCluster({ rootNodes: [{ socket: node }], keyPrefix })
        : topology
          ? createSentinel({ name: "main", sentinelRootNodes: [node], keyPrefix })
          : createClient({ socket: { ...node, reconnectStrategy: 10 }, keyPrefix });
    t.after(() => own.destroy());
    (own as NodeJS.EventEmitter).on("error", ignore);
    await own.connect();
    client = own;
  }
  const rl = new RL(client, { whenDown: "refuse", timeout: PATIENCE_MS, warn: ignore, ...setup });
  t.after(() => rl.close());
  return rl;
}

export async function openAlone(t: TestContext, kind: Kind, setup?: Setup) {
  const server = await startServer(t);
  return { server, rl: await open(t, kind, server, setup) };
}

export const untilWaiting = (rl: RL, key: string, count = 1) =>
  eventually(`${count} wait at ${key}`, async () => (await rl.info(key))?.waiting === count);
