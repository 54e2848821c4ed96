/** The little that the library needs of a Redis client. */

import { errorMonitor, type EventEmitter } from "node:events";
import { isLoginError } from "./errors.js";
import type { Word } from "./values.js";

/** One command on its way. */
export interface Call {
  readonly words: Word[];
  /** The key that chooses the node, with the client's prefix. */
  readonly key: string;
  /** How often the client has written it. The answer to a second release proves nothing. */
  sends: number;
  /** Its caller has given up, so it must not be sent when the server returns. */
  isAbandoned: boolean;
}

/** A connection of the library's own. It never reconnects or resends, and lets the process exit. */
export interface Connection {
  readonly ready: Promise<unknown>;
  isOpen(): boolean;
  send(words: Word[]): Promise<unknown>;
  close(): void;
}

export interface Primary {
  readonly address: string;
  connect(): Connection;
}

export interface Driver {
  readonly prefix: string;
  readonly isCluster: boolean;
  /** Sends on the user's client, with its redirections and retries. Text comes back as Buffers. */
  send(call: Call, timeoutMs: number): Promise<unknown>;
  /** The node that has `key`, or the one at `address` after a redirection. */
  primary(key: string, address?: string): Promise<Primary>;
  /** In a cluster, keys that lead to each primary once. */
  keyOfEachPrimary?(): string[];
}

const logins = new WeakMap<EventEmitter, { error?: unknown }>();

/** A client that retries a wrong password looks like an outage, which would let every call through. */
export function watchLogin(client: EventEmitter): { error?: unknown } {
  const known = logins.get(client);
  if (known) return known;
  const login: { error?: unknown } = {};
  const note = (error: unknown) => {
    if (isLoginError(error)) login.error = error;
  };
  client.on(errorMonitor, note).on("node error", note);
  client.on("ready", () => delete login.error);
  logins.set(client, login);
  return login;
}
