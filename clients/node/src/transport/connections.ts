/** Sends a command on a connection to itself: for replicas, renewals, reads of an inbox and blocking calls. */

import { isReply, isTimeout, messageOf, NotReplicated, QueueFull, Unavailable } from "../errors.js";
import { answered, ignore, now, pause } from "../timing.js";
import type { Word } from "../values.js";
import type { Connection } from "./driver.js";
import type { Link } from "./link.js";
import { Pool } from "./pool.js";
import type { Errand } from "./request.js";

const REDIRECTIONS = 5;

export function needsReplicas(link: Link, errand: Errand): boolean {
  return errand.isGrant !== undefined && link.settings.replicas > 0;
}

export class Connections {
  readonly pool: Pool;

  constructor(
    private readonly link: Link,
    size: number,
  ) {
    this.pool = new Pool(size);
  }

  /** Waits for a free connection, and sends on it. */
  async sendInTurn(errand: Errand, words: Word[], timeoutMs: number): Promise<unknown> {
    const turn = this.pool.enqueue();
    try {
      if (!turn.hasCome) await pause(timeoutMs, errand.signal, turn.comes);
      if (!turn.hasCome) throw new Unavailable("no connection became free in time");
      return await this.send(errand, words, timeoutMs);
    } finally {
      turn.end();
    }
  }

  /** For a caller whose turn has come. It follows a cluster's redirections. */
  async send(errand: Errand, words: Word[], timeoutMs: number): Promise<unknown> {
    const { driver, hearing, outages, settings } = this.link;
    const { key, signal } = errand;
    const startedAt = now();
    let askedAddress: string | undefined;
    for (let tries = 0; ; tries++) {
      signal?.throwIfAborted();
      const spentMs = tries && now() - startedAt;
      const node = askedAddress ?? driver.nodeOf(key);
      try {
        return await this.exchange(errand, words, timeoutMs - spentMs, askedAddress);
      } catch (error) {
        signal?.throwIfAborted();
        if (error instanceof Unavailable) throw error;
        if (isReply(error)) hearing.noteReply(node);
        // A command can block for long, so only its end tells whether the node was silent.
        const silentSince = now() - settings.timeoutMs;
        const wasAnswering = hearing.hasRepliedSince(node, Math.max(startedAt, silentSince));
        if (isTimeout(error) && !wasAnswering && startedAt <= silentSince) outages.remember(node, error);
        const ours = outages.judge(node, error, String(words[0]), wasAnswering);
        const [, kind, address] = /^(MOVED|ASK) \d+ (\S+)/.exec(messageOf(error)) ?? [];
        const mayBeElsewhere = kind ?? (ours instanceof Unavailable && !(ours instanceof QueueFull));
        if (!driver.cluster || !mayBeElsewhere) throw ours;
        const relearning = kind === "ASK" ? undefined : this.link.relearn(node);
        const isOver = tries === REDIRECTIONS || now() - startedAt >= timeoutMs;
        if (isOver) throw kind ? new Unavailable(messageOf(error), { cause: error }) : ours;
        if (relearning) await pause(Infinity, signal, relearning);
        askedAddress = kind === "ASK" ? address : undefined;
      }
    }
  }

  private async exchange(errand: Errand, words: Word[], timeoutMs: number, asked?: string) {
    const { driver, hearing, settings } = this.link;
    const { key, signal } = errand;
    const connectMs = Math.min(timeoutMs, settings.timeoutMs);
    const primary = await answered(driver.primary(key, asked), connectMs, signal);
    if (this.link.isClosed && words[0] !== "RL.COMMIT") throw new Unavailable("the RL is closed");
    const connection = this.pool.take(primary);
    let reply: unknown, doubt: string | undefined;
    try {
      await answered(connection.ready, connectMs, signal);
      const sent = Promise.all([asked && connection.send(["ASKING"]), connection.send(words)]);
      const confirming = needsReplicas(this.link, errand) ? this.askReplicas(connection) : undefined;
      [, reply] = await answered(sent, timeoutMs, signal);
      hearing.noteReply(asked ?? driver.nodeOf(key));
      if (confirming) {
        const confirmMs = settings.replicaTimeoutMs + connectMs;
        doubt = await answered(confirming, confirmMs, signal).catch((error: unknown) => {
          signal?.throwIfAborted();
          return `WAIT failed (${messageOf(error)}), so no replica`;
        });
      }
    } catch (error) {
      // Closing is also what takes a blocked call out of the server's queue.
      this.pool.discard(connection);
      throw error;
    }
    if (this.link.isClosed || doubt) this.pool.discard(connection);
    else this.pool.giveBack(connection, primary.address);
    if (doubt && errand.isGrant?.(reply)) throw new NotReplicated(`${doubt} confirmed ${String(words[0])}`);
    return reply;
  }

  /** Gives nothing if enough replicas confirm, and otherwise says how many did. */
  private askReplicas(connection: Connection): Promise<string | undefined> {
    const { replicas, replicaTimeoutMs } = this.link.settings;
    const asking = connection
      .send(["WAIT", String(replicas), String(replicaTimeoutMs)])
      .then((count) => (Number(count) >= replicas ? undefined : `${Number(count)} of ${replicas} replicas`));
    // Nobody asks for the outcome if the call before it fails.
    asking.catch(ignore);
    return asking;
  }
}
