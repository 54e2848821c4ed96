/** How commands reach the server: on the user's client, or on a connection to themselves. */

import type { Call, Connection, Driver } from "./driver.js";
import { isReply, isTimeout, messageOf, NO_ANSWER, NotReplicated, NotSent, Unavailable } from "./errors.js";
import type { Hearing } from "./hearing.js";
import { Outages, PROBE_MS } from "./outages.js";
import { Pool } from "./pool.js";
import { answered, ignore, now, pause } from "./timing.js";
import { text, type Word } from "./values.js";

const CLOSED = "the RL was closed during the wait";
const REDIRECTIONS = 5;
const RENEWING_CONNECTIONS = 8;
const RESEND_PAUSE_MS = 50;
const LONGEST_POLL_PAUSE_MS = 500;
const LONGEST_RELEARNING_MS = 1_500;
// These keep or end what is held, so they are sent even to a node that seems to be down.
const ALWAYS_SENT = new Set<unknown>(["RL.EXTEND", "RL.COMMIT", "RL.RELEASE", "RL.SETTLE"]);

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
  private readonly outages: Outages;
  private relearning?: Promise<unknown>;
  isClosed = false;

  constructor(
    readonly driver: Driver,
    private readonly hearing: Hearing,
    readonly settings: LinkSettings,
  ) {
    this.outages = new Outages(hearing);
    this.waiting = new Pool(settings.maxConnections);
    this.confirming = new Pool(settings.maxConnections);
  }

  prefixed(key: string): string {
    return this.driver.prefix + text("key", key);
  }

  /** Sends on the user's client. `key` is prefixed already. */
  send(key: string, words: Word[], signal?: AbortSignal): Promise<unknown> {
    return this.sendCall(newCall(key, words), signal);
  }

  sendCall(call: Call, signal?: AbortSignal): Promise<unknown> {
    const node = this.driver.nodeOf(call.key);
    if (ALWAYS_SENT.has(call.words[0]) || !this.outages.isRemembered(node))
      return this.deliver(node, call, signal);
    return this.outages.admit(node, (isProbe) => this.deliver(node, call, signal, isProbe));
  }

  private async deliver(node: string, call: Call, signal?: AbortSignal, isProbe = false): Promise<unknown> {
    signal?.throwIfAborted();
    const { timeoutMs } = this.settings;
    const sentAt = now();
    const isAnswering = () => this.hearing.hasRepliedSince(node, sentAt) || call.hasSeenInput?.() === true;
    // A cluster client would leave the call with a dead primary until it times out.
    const lookElsewhere = () => void (isAnswering() || this.relearn(node));
    try {
      const sent = this.driver.send(call);
      this.hearing.follow(node, sent);
      if (!isProbe) return await answered(sent, timeoutMs, signal, lookElsewhere);
      return await answered(sent, Math.min(PROBE_MS, timeoutMs), signal).catch((error: unknown) => {
        if (!isTimeout(error) || !isAnswering()) throw error;
        return answered(sent, timeoutMs, signal);
      });
    } catch (error) {
      call.isAbandoned = true;
      call.withdraw?.();
      // The client's own timer can fire before the input that is pending has been read.
      const isClientTimeout = isTimeout(error) && messageOf(error) !== NO_ANSWER;
      if (isClientTimeout) await answered(new Promise(ignore), PROBE_MS, signal).catch(ignore);
      signal?.throwIfAborted();
      const ours = this.outages.judge(node, error, String(call.words[0]), isAnswering());
      if (!isAnswering() && !isReply(error)) {
        // A quick failure may be only a cut connection, and costs the next call no more than a probe.
        if (isTimeout(error) || now() - sentAt >= PROBE_MS) this.outages.remember(node, error);
        void this.relearn(node);
      }
      throw ours;
    }
  }

  /** Makes a cluster client find out who has the slots now. Calls that fail together share one try. */
  private relearn(failedNode: string): Promise<unknown> | undefined {
    const { cluster } = this.driver;
    if (!cluster) return undefined;
    this.relearning ??= answered(cluster.relearn(failedNode), LONGEST_RELEARNING_MS)
      .catch(ignore)
      .then(() => pause(RESEND_PAUSE_MS))
      .finally(() => delete this.relearning);
    return this.relearning;
  }

  /** Before a call takes a connection to itself, a harmless one finds out whether its node is back. */
  private async probe({ key, signal }: Request): Promise<void> {
    try {
      await this.send(key, ["RL.INFO", key], signal);
    } catch (error) {
      if (!this.outages.isRemembered(this.driver.nodeOf(key))) return;
      throw error instanceof Unavailable ? new NotSent(error.message, { cause: error }) : error;
    }
  }

  /** Sends past the calls that are queued in the user's client, if a connection is to be had. */
  async renew(key: string, words: Word[], timeoutMs: number): Promise<unknown> {
    const request = { key, waitMs: 0, words: () => words };
    const limitMs = Math.min(timeoutMs, this.settings.timeoutMs);
    return this.inTurn(this.renewing, request, limitMs).catch(() => this.send(key, words));
  }

  /** Waits on the server if a connection is free for that, and polls until then. */
  request(request: Request): Promise<unknown> {
    const { key, waitMs, signal } = request;
    if (waitMs === 0 && !this.needsReplicas(request)) return this.send(key, request.words(Infinity), signal);
    const begin = () => (waitMs === 0 ? this.withoutWaiting(request) : this.wait(request));
    const mustProbe = this.outages.isRemembered(this.driver.nodeOf(key)) && !isAlwaysSent(request);
    return mustProbe ? this.probe(request).then(begin) : begin();
  }

  private needsReplicas(request: Request): boolean {
    return request.isGrant !== undefined && this.settings.replicas > 0;
  }

  private async wait(request: Request): Promise<unknown> {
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
            // A connection that could not be made may hide a denied login, so the user's client has the last word.
            const isOver = now() - startedAt >= waitMs && error instanceof Error && isTimeout(error.cause);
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
    if (!this.needsReplicas(request)) {
      // A wait that has begun is not ended by what other calls have found.
      const { key, signal } = request;
      return this.deliver(this.driver.nodeOf(key), newCall(key, request.words(Infinity)), signal);
    }
    // Redis's WAIT blocks its connection too.
    return this.inTurn(this.confirming, request, this.settings.timeoutMs);
  }

  private async inTurn(pool: Pool, request: Request, timeoutMs: number): Promise<unknown> {
    const turn = pool.enqueue();
    try {
      if (!turn.hasCome) await pause(timeoutMs, request.signal, turn.comes);
      if (!turn.hasCome) throw new Unavailable("no connection became free in time");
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
      const node = askedAddress ?? this.driver.nodeOf(key);
      try {
        return await this.exchange(pool, request, words, timeoutMs - spentMs, askedAddress);
      } catch (error) {
        signal?.throwIfAborted();
        if (error instanceof Unavailable) throw error;
        if (isReply(error)) this.hearing.noteReply(node);
        // A wait can be long, so only its end tells whether the node was silent.
        const silentSince = now() - this.settings.timeoutMs;
        const wasAnswering = this.hearing.hasRepliedSince(node, Math.max(startedAt, silentSince));
        if (isTimeout(error) && !wasAnswering && startedAt <= silentSince) this.outages.remember(node, error);
        const ours = this.outages.judge(node, error, String(words[0]), wasAnswering);
        const [, kind, address] = /^(MOVED|ASK) \d+ (\S+)/.exec(messageOf(error)) ?? [];
        if (!this.driver.cluster || !(kind ?? ours instanceof Unavailable)) throw ours;
        const relearning = kind === "ASK" ? undefined : this.relearn(node);
        const isOver = tries === REDIRECTIONS || now() - startedAt >= timeoutMs;
        if (isOver) throw kind ? new Unavailable(messageOf(error), { cause: error }) : ours;
        if (relearning) await pause(Infinity, signal, relearning);
        askedAddress = kind === "ASK" ? address : undefined;
      }
    }
  }

  private async exchange(pool: Pool, request: Request, words: Word[], timeoutMs: number, asked?: string) {
    const { key, signal } = request;
    const connectMs = Math.min(timeoutMs, this.settings.timeoutMs);
    const primary = await answered(this.driver.primary(key, asked), connectMs, signal);
    if (this.isClosed && words[0] !== "RL.COMMIT") throw new Unavailable("the RL is closed");
    const connection = pool.take(primary);
    let reply: unknown, doubt: string | undefined;
    try {
      await answered(connection.ready, connectMs, signal);
      const sent = Promise.all([asked && connection.send(["ASKING"]), connection.send(words)]);
      const confirming = this.needsReplicas(request) ? this.askReplicas(connection) : undefined;
      [, reply] = await answered(sent, timeoutMs, signal);
      this.hearing.noteReply(asked ?? this.driver.nodeOf(key));
      if (confirming) {
        const confirmMs = this.settings.replicaTimeoutMs + connectMs;
        doubt = await answered(confirming, confirmMs, signal).catch((error: unknown) => {
          signal?.throwIfAborted();
          return `WAIT failed (${messageOf(error)}), so no replica`;
        });
      }
    } catch (error) {
      // Closing is also what takes a cancelled waiter out of the server's queue.
      pool.discard(connection);
      throw error;
    }
    if (this.isClosed || doubt) pool.discard(connection);
    else pool.giveBack(connection, primary.address);
    if (doubt && request.isGrant?.(reply)) throw new NotReplicated(`${doubt} confirmed ${String(words[0])}`);
    return reply;
  }

  /** Gives nothing if enough replicas confirm, and otherwise says how many did. */
  private askReplicas(connection: Connection): Promise<string | undefined> {
    const { replicas, replicaTimeoutMs } = this.settings;
    const asking = connection
      .send(["WAIT", String(replicas), String(replicaTimeoutMs)])
      .then((count) => (Number(count) >= replicas ? undefined : `${Number(count)} of ${replicas} replicas`));
    // Nobody asks for the outcome if the call before it fails.
    asking.catch(ignore);
    return asking;
  }

  /** A way to send to each primary, for the commands that have no key. */
  async eachPrimary(): Promise<((words: Word[]) => Promise<unknown>)[]> {
    const key = this.prefixed("");
    // A cluster client knows its nodes once it has answered.
    if (this.driver.cluster) await this.send(key, ["RL.HELP", "top"]);
    const keys = this.driver.cluster?.keyOfEachPrimary() ?? [key];
    return keys.map((each) => (words) => this.send(each, words));
  }

  /** Ends the waits. Other calls that are under way keep their connections until they are answered. */
  close(): void {
    this.isClosed = true;
    this.waiting.close();
    this.confirming.closeIdle();
    this.renewing.closeIdle();
  }
}

export function newCall(key: string, words: Word[]): Call {
  return { key, words, sends: 0, isAbandoned: false };
}

function isAlwaysSent(request: Request): boolean {
  return ALWAYS_SENT.has(request.words(Infinity)[0]);
}
