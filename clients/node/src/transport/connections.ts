/** Sends commands on a connection to themselves: for replicas, renewals and reads of an inbox. */

import { isReply, isTimeout, messageOf, NotSent, QueueFull, Unavailable } from "../errors.js";
import { answered, now, pause } from "../timing.js";
import type { Word } from "../values.js";
import type { Link } from "./link.js";
import { Pool } from "./pool.js";

const REDIRECTIONS = 5;

export class Connections {
  readonly pool: Pool;

  constructor(
    private readonly link: Link,
    size: number,
  ) {
    this.pool = new Pool(size);
  }

  /** Waits for a free connection for as long as the node answers, and gives the reply to each command. */
  async send(
    key: string,
    commands: () => Word[][],
    timeoutMs: number,
    signal?: AbortSignal,
  ): Promise<unknown[]> {
    const turn = this.pool.enqueue();
    try {
      if (!turn.hasCome) {
        await pause(Infinity, signal, turn.comes);
        if (this.link.outages.isRemembered(this.link.driver.nodeOf(key)))
          throw new NotSent("the node has stopped answering");
      }
      return await this.follow(key, commands(), timeoutMs, signal);
    } finally {
      turn.end();
    }
  }

  /** Follows a cluster's redirections. */
  private async follow(key: string, commands: Word[][], timeoutMs: number, signal?: AbortSignal) {
    const { driver, hearing, outages, settings } = this.link;
    const startedAt = now();
    let askedAddress: string | undefined;
    for (let tries = 0; ; tries++) {
      signal?.throwIfAborted();
      const spentMs = tries && now() - startedAt;
      const node = askedAddress ?? driver.nodeOf(key);
      try {
        const replies = await this.exchange(key, commands, timeoutMs - spentMs, signal, askedAddress);
        hearing.noteReply(node);
        return replies;
      } catch (error) {
        signal?.throwIfAborted();
        if (isReply(error)) hearing.noteReply(node);
        // A command can block for long, so only its end tells whether the node was silent.
        const silentSince = now() - settings.timeoutMs;
        const wasAnswering = hearing.hasRepliedSince(node, Math.max(startedAt, silentSince));
        if (isTimeout(error) && !wasAnswering && startedAt <= silentSince) outages.remember(node, error);
        const ours = outages.judge(node, error, String(commands[0]?.[0]), wasAnswering);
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

  private async exchange(
    key: string,
    commands: Word[][],
    timeoutMs: number,
    signal?: AbortSignal,
    asked?: string,
  ) {
    const connectMs = Math.min(timeoutMs, this.link.settings.timeoutMs);
    const primary = await answered(this.link.driver.primary(key, asked), connectMs, signal);
    const connection = this.pool.take(primary);
    try {
      await answered(connection.ready, connectMs, signal);
      const sent = [asked && connection.send(["ASKING"]), ...commands.map((words) => connection.send(words))];
      const [, ...replies] = await answered(Promise.all(sent), timeoutMs, signal);
      if (this.link.isClosed) this.pool.discard(connection);
      else this.pool.giveBack(connection, primary.address);
      return replies;
    } catch (error) {
      this.pool.discard(connection);
      throw error;
    }
  }
}
