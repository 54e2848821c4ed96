/** Waits on a connection for each call, for a user or a module that lacks RL.INBOX. */

import { NotReplicated, Unavailable } from "../errors.js";
import { backoffMs, later, now, pause } from "../timing.js";
import { Connections } from "./connections.js";
import { CLOSED, GRACE_MS, isGrant, type Request } from "./request.js";
import type { Sender } from "./sender.js";

export class BlockingCalls {
  private readonly connections: Connections;

  constructor(private readonly sender: Sender) {
    this.connections = new Connections(sender.link, sender.link.settings.maxConnections);
  }

  async wait(request: Request): Promise<unknown> {
    const { key, signal } = request;
    const { link } = this.sender;
    await link.ensureReachable(key, request.words(), signal);
    const deadline = now() + request.waitMs;
    const turn = this.connections.pool.enqueue();
    try {
      if (!turn.hasCome) await pause(request.waitMs, signal, turn.comes);
      for (let failures = 1; turn.hasCome && now() < deadline; failures++) {
        const reply = await this.block(request, deadline);
        if (reply !== undefined) return reply;
        if (now() >= deadline) break;
        // One failure may be only a cut connection. More can hide a denied login, so the user's client judges them.
        if (failures > 1) {
          const plain = await this.sender.insist(request, request.words());
          if (isGrant(plain)) return plain;
        }
        await pause(Math.min(backoffMs(failures), deadline - now()), signal);
      }
    } finally {
      turn.end();
    }
    if (link.isClosed) throw new Error(CLOSED);
    return this.sender.insist(request, request.words());
  }

  /** Gives nothing after an outage, or at the deadline. A call that is sent late has its whole WAIT, and is cut off. */
  private async block(request: Request, deadline: number): Promise<unknown> {
    const { link } = this.sender;
    const leftMs = deadline + GRACE_MS - now();
    const cutting = new AbortController();
    const timer = later(leftMs, () => cutting.abort());
    const signal = request.signal ? AbortSignal.any([request.signal, cutting.signal]) : cutting.signal;
    const timeoutMs = leftMs + link.settings.timeoutMs;
    try {
      return await this.connections.send({ ...request, signal }, request.waitingWords([]), timeoutMs);
    } catch (error) {
      request.signal?.throwIfAborted();
      if (link.isClosed) throw new Error(CLOSED, { cause: error });
      const isOutage = error instanceof Unavailable && !(error instanceof NotReplicated);
      if (isOutage || error === cutting.signal.reason) return undefined;
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  close(): void {
    this.connections.pool.close();
  }
}
