/** Which failures are an outage, and the memory of the nodes that cannot be reached. */

import { isReply, isTimeout, messageOf, NotSent, Overdue, translated, Unavailable } from "../errors.js";
import type { Hearing } from "./hearing.js";
import { ignore, now } from "../timing.js";

/** How long a call waits for a node that is known to be out of reach. A later reply still ends the outage. */
export const PROBE_MS = 100;
// An older failure says little, so calls then wait for the probe's outcome.
const FRESH_MS = 1_000;

interface Outage {
  cause: unknown;
  failedAt: number;
  probe?: Promise<unknown>;
}

export class Outages {
  private readonly remembered = new Map<string, Outage>();

  constructor(private readonly hearing: Hearing) {}

  private at(node: string): Outage | undefined {
    const outage = this.remembered.get(node);
    if (!outage || !this.hearing.hasRepliedSince(node, outage.failedAt)) return outage;
    this.remembered.delete(node);
    return undefined;
  }

  isRemembered(node: string): boolean {
    return this.at(node) !== undefined;
  }

  remember(node: string, cause: unknown): void {
    const outage = this.at(node);
    if (outage) outage.failedAt = now();
    else this.remembered.set(node, { cause, failedAt: now() });
  }

  /** Lets one call at a time through to a remembered node. The others fail at once. */
  async admit<T>(node: string, send: (isProbe: boolean) => Promise<T>): Promise<T> {
    let outage = this.at(node);
    if (outage?.probe && now() - outage.failedAt > FRESH_MS) {
      await outage.probe;
      outage = this.at(node);
    }
    if (!outage) return send(false);
    if (outage.probe) {
      throw this.hearing.denialAt(node) ?? new NotSent(messageOf(outage.cause), { cause: outage.cause });
    }
    const sent = send(true);
    outage.probe = sent.catch(ignore);
    try {
      return await sent;
    } finally {
      outage.probe = undefined;
    }
  }

  /** The error that a caller gets. `wasAnswering` tells whether the node replied to others meanwhile. */
  judge(node: string, error: unknown, command: string, wasAnswering: boolean): unknown {
    const ours = translated(error, command);
    if (!(ours instanceof Unavailable) || isReply(error)) return ours;
    if (wasAnswering && isTimeout(error)) {
      return new Overdue("Redis answers other calls, but did not answer this one in time", { cause: error });
    }
    return this.hearing.denialAt(node) ?? ours;
  }
}
