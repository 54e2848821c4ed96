/** A method for each command that steers a limit or looks inside. */

import type { Link } from "../transport/link.js";
import type { ScanOptions } from "../options.js";
import type { Refusals } from "./refusals.js";
import { type Info, infoReply } from "./replies.js";
import { count, type Duration, duration, flag, option, text, type Word } from "../values.js";

/** The commands for operators. */
export class Controls {
  /** @internal */
  constructor(
    /** @internal */ readonly link: Link,
    /** @internal */ protected readonly refusals: Refusals | undefined,
  ) {}

  /** @internal */
  protected call(command: string, key: string, ...rest: Word[]): Promise<unknown> {
    const prefixed = this.link.prefixed(key);
    return this.link.send(prefixed, [command, prefixed, ...rest]);
  }

  /**
   * `RL.BAN`: refuses every call on a limiter's key, or every new holder of a lock. Gives the ban's time left in ms.
   * @param key The key of a limiter or a lock.
   * @param span How long the ban lasts. A longer ban stays.
   */
  async ban(key: string, span: Duration): Promise<number> {
    return Number(await this.call("RL.BAN", key, duration("span", span)));
  }

  /**
   * `RL.UNBAN`. False if there was no ban.
   * @param key The key of a limiter or a lock.
   */
  async unban(key: string): Promise<boolean> {
    this.refusals?.clear();
    return Number(await this.call("RL.UNBAN", key)) === 1;
  }

  /**
   * `RL.OVERRIDE`: makes every call on a key use another limit.
   * @param key The key of a limiter or a lock.
   * @param limit The limit, or a lock's permits, in place of the callers' own.
   * @param span How long it stands.
   */
  async override(key: string, limit: number, span: Duration): Promise<void> {
    this.refusals?.clear();
    await this.call("RL.OVERRIDE", key, count("limit", limit), duration("span", span));
  }

  /**
   * `RL.OVERRIDE key OFF`. False if there was no override.
   * @param key The key of a limiter or a lock.
   */
  async removeOverride(key: string): Promise<boolean> {
    this.refusals?.clear();
    return Number(await this.call("RL.OVERRIDE", key, "OFF")) === 1;
  }

  /**
   * `RL.INFO`: what a key holds, for people, or null.
   * @param key Any key of the module.
   */
  async info(key: string): Promise<Info | null> {
    const raw = await this.call("RL.INFO", key);
    return raw === null ? null : infoReply(raw);
  }

  private pattern(match: string): string {
    return this.link.driver.prefix.replace(/[\\*?[\]]/g, "\\$&") + text("match", match);
  }

  /** The entries under the client's prefix, without it. */
  private *own(entries: unknown): Generator<[string, unknown]> {
    const { prefix } = this.link.driver;
    for (const [key, value] of entries as [Buffer, unknown][]) {
      if (String(key).startsWith(prefix)) yield [String(key).slice(prefix.length), value];
    }
  }

  /**
   * `RL.TOP`: the keys that were refused most in the last minute or two, on all primaries.
   * @param options What is listed.
   * @param options.count How many keys at most, up to 100. The default is 10.
   * @param options.shadow Lists what `shadow` rules would have refused instead.
   * @param options.match A pattern for the keys, as in Redis's `SCAN`.
   */
  async top(
    options: { count?: number; shadow?: boolean; match?: string } = {},
  ): Promise<{ key: string; refusals: number }[]> {
    const most = count("count", options.count ?? 10);
    const words = [
      "RL.TOP",
      "COUNT",
      this.link.driver.prefix ? "100" : most,
      ...flag("SHADOW", options.shadow),
      ...option("MATCH", options.match, (_, match) => this.pattern(match)),
    ];
    const lists = await Promise.all((await this.link.eachPrimary()).map((send) => send(words)));
    const found = [...this.own(lists.flat())].map(([key, refusals]) => ({ key, refusals: Number(refusals) }));
    return found.sort((one, other) => other.refusals - one.refusals).slice(0, Number(most));
  }

  /**
   * `RL.SCAN`: walks the module's keys on all primaries. A key may come twice.
   * @param options Which keys to give.
   */
  async *scan(options: ScanOptions = {}): AsyncGenerator<{ key: string; info: Info }> {
    const match = this.pattern(options.match ?? "*");
    const filters = [...option("KIND", options.kind, text), ...option("STATUS", options.status, text)];
    for (const send of await this.link.eachPrimary()) {
      let cursor = "0";
      do {
        const [next, found] = (await send([
          "RL.SCAN",
          cursor,
          "MATCH",
          match,
          "COUNT",
          "200",
          ...filters,
        ])) as unknown[];
        for (const [key, raw] of this.own(found)) yield { key, info: infoReply(raw) };
        cursor = String(next);
      } while (cursor !== "0");
    }
  }
}
