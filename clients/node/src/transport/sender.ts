/** Sends a command that does not block: on the user's client, or with Redis's WAIT if replicas must confirm it. */

import type { Word } from "../values.js";
import { Connections, needsReplicas } from "./connections.js";
import type { Link } from "./link.js";
import type { Errand } from "./request.js";

export class Sender {
  private readonly confirming: Connections;

  constructor(readonly link: Link) {
    this.confirming = new Connections(link, link.settings.maxConnections);
  }

  send(errand: Errand, words: Word[]): Promise<unknown> {
    const { key, signal } = errand;
    if (!needsReplicas(this.link, errand)) return this.link.send(key, words, signal);
    return this.link.ensureReachable(key, words, signal).then(() => this.insist(errand, words));
  }

  /** For a wait that has begun, which is not ended by what other calls have found. */
  insist(errand: Errand, words: Word[]): Promise<unknown> {
    if (!needsReplicas(this.link, errand)) return this.link.insist(errand.key, words, errand.signal);
    return this.confirming.sendInTurn(errand, words, this.link.settings.timeoutMs);
  }

  close(): void {
    this.confirming.pool.closeIdle();
  }
}
