/** The driver for node-redis: standalone, Sentinel and cluster. */

import type { RedisClientType, RedisClusterType } from "redis";
import type { Connection, Driver, Primary } from "./driver.js";
import { keyOfEach, slotOf } from "./names.js";
import { ignore } from "./timing.js";

interface Sentinel {
  getMasterNode: unknown;
  /** The only way to a client of the present primary, with its credentials. */
  _execute<T>(isReadonly: boolean, use: (primary: RedisClientType) => Promise<T>): Promise<T>;
}

// 36 is the protocol's mark of a string. Any mapping of the user's is replaced.
const AS_BUFFERS = { typeMapping: { 36: Buffer } };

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

export function nodeRedisDriver(client: RedisClientType | RedisClusterType | Sentinel): Driver {
  const prefix = String((client as { _keyPrefix?: string | Buffer })._keyPrefix ?? "");
  // With a timeout, node-redis drops a command that it could not send in time.
  const dropping = (timeout: number) => ({ ...AS_BUFFERS, timeout });

  if ("masters" in client) {
    return {
      prefix,
      isCluster: true,
      keyOfEachPrimary: () => keyOfEach(client.slots.map((shard) => shard.master.address)),
      send: (call, timeoutMs) => client.sendCommand(call.key, false, call.words, dropping(timeoutMs)),
      async primary(key, address) {
        const node = address ? client.nodeByAddress.get(address) : client.slots[slotOf(key)]?.master;
        if (!node) throw new Error("the cluster has no node for the key's slot");
        return primaryLike((await client.nodeClient(node)) as RedisClientType);
      },
    };
  }
  if ("getMasterNode" in client) {
    return {
      prefix,
      isCluster: false,
      send: (call) =>
        client._execute(false, async (primary) => {
          call.sends++;
          return call.isAbandoned ? undefined : primary.sendCommand(call.words, AS_BUFFERS);
        }),
      primary: () => client._execute(false, async (primary) => primaryLike(primary)),
    };
  }
  return {
    prefix,
    isCluster: false,
    send: (call, timeoutMs) =>
      client.sendCommand(call.words, client.isReady ? AS_BUFFERS : dropping(timeoutMs)),
    primary: async () => primaryLike(client),
  };
}
