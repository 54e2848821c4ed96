/** How commands reach the server: on the user's client, or on a connection to themselves. */

import type { Call, Driver } from "./driver.js";
import { messageOf, ModuleMissing, NotReplicated, translated, Unavailable } from "./errors.js";
import { Pool } from "./pool.js";
import { now, pause, within } from "./timing.js";
import { text, type Word } from "./values.js";

const CLOSED = "the RL was closed during the wait";
const REDIRECTIONS = 5;
const RENEWING_CONNECTIONS = 8;
const RESEND_PAUSE_MS = 50;
const LONGEST_POLL_PAUSE_MS = 500;

export interface LinkSettings {
  timeoutMs: number;
  maxConnections: number;
  replicas: number;
  replicaTimeoutMs: number;
}

/** A command that may wait on the server, or need replicas to confirm it. */
export interface Request {
  /** With the client's prefix. */
  key: string;
  waitMs: number;
  signal?: AbortSignal;
  /** The command, with what is left of its wait after `waitedMs`. */
  words(waitedMs: number): Word[];
  /** Whether more waiting could change this reply. */
  isHeldUp?(reply: unknown, waitedMs: number): boolean;
  /** Only a grant, a claim and a commit have this. It says whether the reply is one. */
  isGrant?(reply: unknown): boolean;
}

export class Link {
  private readonly waiting: Pool;
  private readonly confirming: Pool;
  private readonly renewing = new Pool(RENEWING_CONNECTIONS);
  isClosed = false;

  constructor(
    readonly driver: Driver,
    private readonly login: { error?: unknown },
    readonly settings: LinkSettings,
  ) {
    this.waiting = new Pool(settings.maxConnections);
    this.confirming = new Pool(settings.maxConnections);
  }

  prefixed(key: string): string {
    return this.driver.prefix + text("key", key);
  }

  /** Sends on the user's client. `key` is prefixed already. */
  send(key: string, words: Word[], signal?: AbortSignal): Promise<unknown> {
    return this.sendCall({ key, words, sends: 0, isAbandoned: false }, signal);
  }

  async sendCall(call: Call, signal?: AbortSignal): Promise<unknown> {
    const { timeoutMs } = this.settings;
    signal?.throwIfAborted();
    try {
      const reply = await within(this.driver.send(call, timeoutMs), timeoutMs, signal, noAnswer);
      this.login.error = undefined;
      return reply;
    } catch (error) {
      call.isAbandoned = true;
      throw this.explained(error, call.words, signal);
    }
  }

  private explained(error: unknown, words: Word[], signal?: AbortSignal): unknown {
    if (signal?.aborted) return signal.reason;
    const ours = translated(error, String(words[0]));
    return ours instanceof Unavailable ? (this.login.error ?? ours) : ours;
  }

  /** Sends past the calls that are queued in the user's client, if a connection is to be had. */
  async renew(key: string, words: Word[], timeoutMs: number): Promise<unknown> {
    const request = { key, waitMs: 0, words: () => words };
    const limitMs = Math.min(timeoutMs, this.settings.timeoutMs);
    return this.inTurn(this.renewing, request, limitMs).catch(() => this.send(key, words));
  }

  /** Waits on the server if a connection is free for that, and polls until then. */
  async request(request: Request): Promise<unknown> {
    if (request.waitMs === 0) return this.withoutWaiting(request);
    const { signal, waitMs } = request;
    const [startedAt, turn] = [now(), this.waiting.enqueue()];
    try {
      for (let waitedMs = 0, outages = 0; waitedMs < waitMs; waitedMs = now() - startedAt) {
        let pauseMs = RESEND_PAUSE_MS;
        // One outage may be only a cut connection. After two, the client's own retries must decide.
        if (turn.hasCome && outages < 2) {
          try {
            const timeoutMs = waitMs - waitedMs + this.settings.timeoutMs;
            return await this.alone(this.waiting, request, waitedMs, timeoutMs);
          } catch (error) {
            const isOver = now() - startedAt >= waitMs;
            if (this.isClosed) throw new Error(CLOSED, { cause: error });
            if (!(error instanceof Unavailable) || error instanceof NotReplicated || isOver) throw error;
            outages++;
          }
        } else {
          const reply = await this.withoutWaiting(request);
          if (!request.isHeldUp?.(reply, now() - startedAt)) return reply;
          pauseMs += Math.random() * (LONGEST_POLL_PAUSE_MS - RESEND_PAUSE_MS);
          outages = 0;
        }
        const leftMs = Math.max(startedAt + waitMs - now(), 0);
        await pause(Math.min(pauseMs, leftMs), signal, turn.hasCome ? undefined : turn.comes);
        if (this.isClosed) throw new Error(CLOSED);
      }
    } finally {
      turn.end();
    }
    return this.withoutWaiting(request);
  }

  private withoutWaiting(request: Request): Promise<unknown> {
    if (!request.isGrant || !this.settings.replicas) {
      return this.send(request.key, request.words(Infinity), request.signal);
    }
    // Redis's WAIT blocks its connection too.
    return this.inTurn(this.confirming, request, this.settings.timeoutMs);
  }

  private async inTurn(pool: Pool, request: Request, timeoutMs: number): Promise<unknown> {
    const turn = pool.enqueue();
    try {
      if (!turn.hasCome) await within(turn.comes, timeoutMs, request.signal, noAnswer);
      return await this.alone(pool, request, Infinity, timeoutMs);
    } finally {
      turn.end();
    }
  }

  /** Sends on a connection of the pool, and follows a cluster's redirections. */
  private async alone(pool: Pool, request: Request, waitedMs: number, timeoutMs: number): Promise<unknown> {
    const { key, signal } = request;
    const startedAt = now();
    let askedAddress: string | undefined;
    for (let tries = 0; ; tries++) {
      signal?.throwIfAborted();
      const spentMs = tries && now() - startedAt;
      const words = request.words(waitedMs + spentMs);
      try {
        return await this.exchange(pool, request, words, timeoutMs - spentMs, askedAddress);
      } catch (error) {
        const [, kind, address] = /^(MOVED|ASK) \d+ (\S+)/.exec(messageOf(error)) ?? [];
        const ours = this.explained(error, words, signal);
        const mayHaveMoved = kind ?? (ours instanceof Unavailable && !(ours instanceof NotReplicated));
        if (!this.driver.isCluster || !mayHaveMoved) throw ours;
        const isOver = tries === REDIRECTIONS || now() - startedAt >= timeoutMs;
        if (isOver) throw new Unavailable(messageOf(error), { cause: error });
        // A call on the user's client makes it learn where the slot is now.
        await this.send(key, ["RL.INFO", key], signal).catch((refreshError: unknown) => {
          if (refreshError instanceof Unavailable || refreshError instanceof ModuleMissing)
            throw refreshError;
        });
        if (!kind) await pause(RESEND_PAUSE_MS, signal);
        askedAddress = kind === "ASK" ? address : undefined;
      }
    }
  }

  private async exchange(pool: Pool, request: Request, words: Word[], timeoutMs: number, asked?: string) {
    const { signal } = request;
    const { replicaTimeoutMs } = this.settings;
    const replicas = request.isGrant ? this.settings.replicas : 0;
    const connectMs = Math.min(timeoutMs, this.settings.timeoutMs);
    const giveUpAt = now() + timeoutMs + (replicas && replicaTimeoutMs);
    const primary = await within(this.driver.primary(request.key, asked), connectMs, signal, noAnswer);
    if (this.isClosed) throw new Unavailable("the RL is closed");
    const connection = pool.take(primary);
    let replies: unknown[];
    try {
      await within(connection.ready, connectMs, signal, noAnswer);
      const sent = Promise.all([
        asked && connection.send(["ASKING"]),
        connection.send(words),
        replicas && connection.send(["WAIT", String(replicas), String(replicaTimeoutMs)]),
      ]);
      replies = await within(sent, giveUpAt - now(), signal, noAnswer);
    } catch (error) {
      // Closing is also what takes a cancelled waiter out of the server's queue.
      pool.discard(connection);
      throw error;
    }
    pool.giveBack(connection, primary.address);
    const [, reply, confirmed] = replies;
    if (Number(confirmed) >= replicas || !request.isGrant?.(reply)) return reply;
    throw new NotReplicated(`${Number(confirmed)} of ${replicas} replicas confirmed ${String(words[0])}`);
  }

  /** A way to send to each primary, for the commands that have no key. */
  async eachPrimary(): Promise<((words: Word[]) => Promise<unknown>)[]> {
    const key = this.prefixed("");
    // A cluster client knows its nodes once it has answered.
    if (this.driver.isCluster) await this.send(key, ["RL.HELP", "top"]);
    const keys = this.driver.keyOfEachPrimary?.() ?? [key];
    return keys.map((each) => (words) => this.send(each, words));
  }

  close(): void {
    this.isClosed = true;
    for (const pool of [this.waiting, this.confirming, this.renewing]) pool.close();
  }
}

function noAnswer(): never {
  throw new Unavailable("Redis did not answer in time");
}
