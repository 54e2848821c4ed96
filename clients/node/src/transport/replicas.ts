/** Has replicas confirm a grant or a commit. */

import { NotReplicated } from "../errors.js";
import { now } from "../timing.js";
import type { Word } from "../values.js";
import { Connections } from "./connections.js";
import type { Link } from "./link.js";

const COUNT_REMEMBERED_FOR_MS = 2_000;

interface Known {
  /** It is 1 if the node has a replica. */
  needed: number | Promise<number>;
  until: number;
}

export class Replicas {
  private readonly connections: Connections;
  private readonly known = new Map<string, Known>();
  private readonly fellShortAt = new Map<string, number>();

  constructor(private readonly link: Link) {
    this.connections = new Connections(link, link.settings.maxConnections);
  }

  /** How many must confirm. Without the setting, one confirms what is exclusive, if the node has any. */
  needed(key: string, isExclusive: boolean, isCommit = false): number | Promise<number> {
    const { replicas } = this.link.settings;
    if (replicas !== undefined || !isExclusive) return replicas ?? 0;
    const node = this.link.driver.nodeOf(key);
    const found = this.known.get(node);
    // A commit is sent in any outage, so an earlier answer serves it, and no other call's question does.
    if (found && (isCommit ? typeof found.needed === "number" : now() < found.until)) return found.needed;
    const words = ["RL.REPLICAS", key];
    const asking = isCommit ? this.link.insist(key, words) : this.link.send(key, words);
    const known: Known = {
      needed: asking.then((count) => (known.needed = Math.min(Number(count), 1))),
      until: now() + COUNT_REMEMBERED_FOR_MS,
    };
    asking.catch(() => (known.until = 0));
    this.known.set(node, known);
    return known.needed;
  }

  /**
   * `repeat` is a call that succeeds only where the write stands, and changes nothing there. Redis's WAIT then
   * covers that write, because the two share a connection.
   */
  async confirm(key: string, repeat: Word[], needed: number, signal?: AbortSignal): Promise<void> {
    const { replicaTimeoutMs, timeoutMs } = this.link.settings;
    const [node, queuedAt] = [this.link.driver.nodeOf(key), now()];
    // Those who queued behind a replica that has fallen silent must not each wait for it in turn.
    const isSilent = () => (this.fellShortAt.get(node) ?? -Infinity) > queuedAt;
    const commands = () => [repeat, ["WAIT", String(needed), String(isSilent() ? 1 : replicaTimeoutMs)]];
    try {
      const [stands, count] = await this.connections.send(
        key,
        commands,
        replicaTimeoutMs + timeoutMs,
        signal,
      );
      if (Number(stands) === 0)
        throw new NotReplicated("the node that has the key now does not know of the call");
      if (Number(count) >= needed) return;
      this.fellShortAt.set(node, now());
      throw new NotReplicated(`${Number(count)} of ${needed} replicas confirmed the call in time`);
    } catch (error) {
      const known = this.known.get(node);
      if (known) known.until = 0;
      throw error;
    }
  }

  close(): void {
    this.connections.pool.closeIdle();
  }
}
