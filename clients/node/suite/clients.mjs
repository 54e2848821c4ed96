// Makes the Redis client that a `connect` step asks for.

import { readFileSync } from "node:fs";

const HOST = "127.0.0.1";
const RECONNECT_MS = 20;
const ignore = () => {};

const sentinelsOf = ({ port, sentinels = [port] }) => sentinels.map((port) => ({ host: HOST, port }));
const trustOf = ({ ca_file }) => ca_file && { ca: readFileSync(ca_file) };

async function connectIoredis(step) {
  const { topology, port, user: username, password, timeout_ms: connectTimeout } = step;
  const { Cluster, Redis } = await import("ioredis");
  const node = { host: HOST, port };
  const common = { username, password, connectTimeout, enableReadyCheck: false, disconnectTimeout: 0 };
  const retry = () => RECONNECT_MS;
  const place =
    topology === "sentinel"
      ? { sentinels: sentinelsOf(step), name: "main", sentinelRetryStrategy: retry }
      : { ...node, tls: trustOf(step) };
  const client =
    topology === "cluster"
      ? new Cluster([node], { redisOptions: common, clusterRetryStrategy: retry })
      : new Redis({ ...place, ...common, retryStrategy: retry, maxRetriesPerRequest: null });
  client.on("error", ignore);
  const start = () =>
    new Promise((resolve) =>
      client.once("ready", resolve).once("error", resolve).once("node error", resolve),
    );
  return { client, start, close: () => client.disconnect() };
}

async function connectNodeRedis(step) {
  const { topology, port, user: username, password, timeout_ms: connectTimeout } = step;
  const tls = step.ca_file && { tls: true, ...trustOf(step) };
  const { createClient, createCluster, createSentinel } = await import("redis");
  const node = { host: HOST, port };
  const common = { username, password, socket: { connectTimeout, reconnectStrategy: RECONNECT_MS } };
  const makers = {
    server: () => createClient({ ...common, socket: { ...common.socket, ...node, ...tls } }),
    sentinel: () =>
      createSentinel({ name: "main", sentinelRootNodes: sentinelsOf(step), nodeClientOptions: common }),
    cluster: () => createCluster({ rootNodes: [{ socket: node }], defaults: common }),
  };
  const client = makers[topology]().on("error", ignore);
  const start = () =>
    new Promise((resolve) => {
      client.once("error", resolve).once("client-error", resolve);
      client.connect().then(resolve, resolve);
    });
  return { client, start, close: () => client.destroy() };
}

/** Each gives the client, and `start`, which ends when the client is ready or has met its first error. */
export const CONNECTORS = { ioredis: connectIoredis, "node-redis": connectNodeRedis };
