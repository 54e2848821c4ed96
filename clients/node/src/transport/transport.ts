/** Chooses how a command reaches the server. */

import { Unavailable } from "../errors.js";
import type { Word } from "../values.js";
import { Cleanup } from "./cleanup.js";
import { Connections } from "./connections.js";
import { Inboxes } from "./inboxes.js";
import { type Link, newCall } from "./link.js";
import { QueuedCall } from "./queued.js";
import { Replicas } from "./replicas.js";
import { CLOSED, isGrant, type Request } from "./request.js";

const RENEWING_CONNECTIONS = 8;

export class Transport {
  readonly cleanup = new Cleanup();
  readonly replicas: Replicas;
  private readonly inboxes: Inboxes;
  private readonly renewing: Connections;

  constructor(
    readonly link: Link,
    inboxName: string,
  ) {
    this.replicas = new Replicas(link);
    this.inboxes = new Inboxes(link, inboxName);
    this.renewing = new Connections(link, RENEWING_CONNECTIONS);
  }

  request(request: Request): Promise<unknown> {
    if (request.waitMs === 0) return this.link.send(request.key, request.words(), request.signal);
    if (this.link.isClosed) return Promise.reject(new Error(CLOSED));
    return new QueuedCall(this.link, this.inboxes, this.cleanup, request).run();
  }

  /** For a call without an owner, whose resend the server takes for a duplicate. */
  async sendOnce(words: Word[], signal?: AbortSignal): Promise<unknown> {
    const call = newCall(words[1] as string, words);
    const reply = await this.link.sendCall(call, signal);
    if (isGrant(reply) || call.sends <= 1) return reply;
    throw new Unavailable("the client has sent the call twice, so it may have refused itself");
  }

  /** Sends past the calls that are queued in the user's client, if a connection is to be had. */
  renew(key: string, words: Word[], timeoutMs: number): Promise<unknown> {
    const limitMs = Math.min(timeoutMs, this.link.settings.timeoutMs);
    const onTheClient = () => this.link.send(key, words);
    if (this.link.isClosed) return onTheClient();
    return this.renewing.send(key, () => [words], limitMs).then(([reply]) => reply, onTheClient);
  }

  /** Ends the waits. Other calls that are under way keep their connections until they are answered. */
  close(): void {
    this.link.isClosed = true;
    this.inboxes.close();
    this.replicas.close();
    this.renewing.pool.closeIdle();
  }
}
