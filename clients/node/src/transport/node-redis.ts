/** The driver for node-redis: standalone, Sentinel and cluster. */

import type { RedisClientType, RedisClusterType } from "redis";
import { type Call, type Connection, type Driver, NO_NODE, ONLY_NODE, type Primary } from "./driver.js";
import { keyOfEach, slotOf } from "../names.js";
import { ignore } from "../timing.js";

interface Sentinel {
  getMasterNode: unknown;
  /** The only way to a client of the present primary, with its credentials. */
  _execute<T>(isReadonly: boolean, use: (primary: RedisClientType) => Promise<T>): Promise<T>;
}

interface SlotTable {
  /** The only way to make a cluster client look for a new primary before it is redirected. */
  _slots?: { rediscover?(startWith: unknown): Promise<void> };
}

// 36 is the protocol's mark of a string. Any mapping of the user's is replaced.
// The client's timeout is off, since it would drop unsent calls whenever the event loop was blocked.
const AS_BUFFERS = { typeMapping: { 36: Buffer }, timeout: undefined };

/** A call that must wait for a connection leaves the client's queue when it is given up. */
function optionsFor(call: Call, client: { isReady: boolean } | undefined) {
  // A signal for every call would double its cost.
  if (client?.isReady) return AS_BUFFERS;
  const withdrawing = new AbortController();
  call.withdraw = () => withdrawing.abort();
  return { ...AS_BUFFERS, abortSignal: withdrawing.signal };
}

function connectLike(model: RedisClientType): Connection {
  const own = model.duplicate({
    socket: { ...model.options.socket, reconnectStrategy: false, socketTimeout: undefined },
    clientSideCache: undefined,
    pingInterval: undefined,
    commandsQueueMaxLength: undefined,
  });
  own.on("error", ignore).unref();
  return {
    ready: own.connect(),
    isOpen: () => own.isOpen,
    send: (words) => own.sendCommand(words, AS_BUFFERS),
    close() {
      // Version 5 goes on connecting after it was destroyed.
      if (own.isOpen && !own.isReady) own.once("ready", () => own.destroy());
      else if (own.isOpen) own.destroy();
    },
  };
}

function primaryLike(model: RedisClientType): Primary {
  const { host, port } = (model.options.socket ?? {}) as { host?: string; port?: number };
  return { address: `${host}:${port}`, connect: () => connectLike(model) };
}

function clusterDriver(client: RedisClusterType, prefix: string): Driver {
  const table = (client as unknown as SlotTable)._slots;
  const rediscover = table?.rediscover?.bind(table);
  if (!rediscover)
    throw new TypeError("a cluster client needs node-redis 5.12 or later, to follow a failover");
  return {
    prefix,
    nodeOf: (key) => client.slots[slotOf(key)]?.master.address ?? NO_NODE,
    cluster: {
      keyOfEachPrimary: () => keyOfEach(client.slots.map((shard) => shard.master.address)),
      async relearn(failedNode) {
        if (!client.isOpen) return;
        const ready = client.masters.filter((node) => node.client?.isReady);
        const others = ready.filter((node) => node.address !== failedNode);
        // The choice is random, so that one node with an old table cannot hold the client back.
        return rediscover((others[Math.floor(Math.random() * others.length)] ?? ready[0])?.client);
      },
    },
    send(call) {
      const node = client.slots[slotOf(call.key)]?.master;
      return client.sendCommand(call.key, false, call.words, optionsFor(call, node?.client));
    },
    async primary(key, address) {
      const node = address ? client.nodeByAddress.get(address) : client.slots[slotOf(key)]?.master;
      if (!node) throw new Error("the cluster has no node for the key's slot");
      return primaryLike((await client.nodeClient(node)) as RedisClientType);
    },
  };
}

function sentinelDriver(client: Sentinel, prefix: string): Driver {
  // Version 5, which has no `duplicate` here, hides a denied login, and that would lift every limit.
  if (!("duplicate" in client)) throw new TypeError("a Sentinel client needs node-redis 6 or later");
  return {
    prefix,
    nodeOf: () => ONLY_NODE,
    send: (call) =>
      client._execute(false, async (primary) => {
        call.sends++;
        return call.isAbandoned ? primary.ping() : primary.sendCommand(call.words, AS_BUFFERS);
      }),
    primary: () => client._execute(false, async (primary) => primaryLike(primary)),
  };
}

export function nodeRedisDriver(client: RedisClientType | RedisClusterType | Sentinel): Driver {
  const prefix = String((client as { _keyPrefix?: string | Buffer })._keyPrefix ?? "");
  if ("masters" in client) return clusterDriver(client, prefix);
  if ("getMasterNode" in client) return sentinelDriver(client, prefix);
  return {
    prefix,
    nodeOf: () => ONLY_NODE,
    send: (call) => client.sendCommand(call.words, optionsFor(call, client)),
    primary: async () => primaryLike(client),
  };
}
