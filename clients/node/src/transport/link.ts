/** Sends commands on the user's client, and judges their failures. */

import { isReply, isTimeout, messageOf, NO_ANSWER } from "../errors.js";
import { answered, ignore, now, pause } from "../timing.js";
import { text, type Word } from "../values.js";
import type { Call, Driver } from "./driver.js";
import type { Hearing } from "./hearing.js";
import { Outages, PROBE_MS } from "./outages.js";

const RELEARNING_PAUSE_MS = 50;
const LONGEST_RELEARNING_MS = 1_500;
// These keep or end what is held, so they are sent even to a node that seems to be down.
const ALWAYS_SENT = new Set<unknown>(["RL.EXTEND", "RL.COMMIT", "RL.RELEASE", "RL.SETTLE"]);

export interface LinkSettings {
  timeoutMs: number;
  maxConnections: number;
  replicas: number | undefined;
  replicaTimeoutMs: number;
}

export class Link {
  readonly outages: Outages;
  private relearning?: Promise<unknown>;
  isClosed = false;

  constructor(
    readonly driver: Driver,
    readonly hearing: Hearing,
    readonly settings: LinkSettings,
  ) {
    this.outages = new Outages(hearing);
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

  /** Sends even to a node that other calls have found to be down. */
  insist(key: string, words: Word[], signal?: AbortSignal): Promise<unknown> {
    return this.deliver(this.driver.nodeOf(key), newCall(key, words), signal);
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
  relearn(failedNode: string): Promise<unknown> | undefined {
    const { cluster } = this.driver;
    if (!cluster) return undefined;
    this.relearning ??= answered(cluster.relearn(failedNode), LONGEST_RELEARNING_MS)
      .catch(ignore)
      .then(() => pause(RELEARNING_PAUSE_MS))
      .finally(() => delete this.relearning);
    return this.relearning;
  }

  /** A way to send to each primary, for the commands that have no key. */
  async eachPrimary(): Promise<((words: Word[]) => Promise<unknown>)[]> {
    const key = this.prefixed("");
    // A cluster client knows its nodes once it has answered.
    if (this.driver.cluster) await this.send(key, ["RL.HELP", "top"]);
    const keys = this.driver.cluster?.keyOfEachPrimary() ?? [key];
    return keys.map((each) => (words) => this.send(each, words));
  }
}

export function newCall(key: string, words: Word[]): Call {
  return { key, words, sends: 0, isAbandoned: false };
}
