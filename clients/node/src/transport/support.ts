/** Finds out whether the server, and the user's rights there, allow waiting through an inbox. */

import { messageOf, ModuleMissing, NotSent, Unavailable } from "../errors.js";
import { pause } from "../timing.js";
import type { Link } from "./link.js";

export function isInboxDenied(error: unknown): boolean {
  return /NOPERM .*'rl\.inbox'/i.test(messageOf(error));
}

export class InboxSupport {
  /** It is unknown until the first wait. */
  isUsable?: boolean;
  private hasWarned = false;
  // Calls share a question only within a node, so that one that is down fails no other's calls.
  private readonly asking = new Map<string, Promise<boolean>>();

  constructor(
    private readonly link: Link,
    private readonly warn: (message: string) => void,
  ) {}

  async findOut(key: string, signal: AbortSignal | undefined): Promise<boolean> {
    const node = this.link.driver.nodeOf(key);
    const asking = this.asking.get(node) ?? this.ask(key).finally(() => this.asking.delete(node));
    this.asking.set(node, asking);
    return Boolean(await pause(Infinity, signal, asking));
  }

  async isModuleTooOld(key: string): Promise<boolean> {
    return !this.isUsable && (await this.tryRead(key)) instanceof ModuleMissing;
  }

  /** Gives the error of a read that does not block, if it has one. */
  private tryRead(key: string): Promise<unknown> {
    return this.link.send(key, ["RL.INBOX", key, "none", "0", "0"]).then(
      () => undefined,
      (error: unknown) => error,
    );
  }

  private async ask(key: string): Promise<boolean> {
    const error = await this.tryRead(key);
    if (error instanceof ModuleMissing) return this.fallBack("Upgrade the module to 0.3.0 or later");
    if (isInboxDenied(error)) return this.fallBack("Give the ACL user +rl.inbox +rl.cancel");
    // A denied key concerns only its own call, and the server has checked the command before it.
    if (error === undefined || /^NOPERM .* keys?\b/.test(messageOf(error))) return (this.isUsable = true);
    // The waiting call itself has stayed here. Other kinds of Unavailable must never lift a limit.
    const isPlainOutage = error instanceof Unavailable && error.constructor === Unavailable;
    throw isPlainOutage ? new NotSent(error.message, { cause: error }) : error;
  }

  private fallBack(cure: string): boolean {
    if (!this.hasWarned) this.warn(`RL.INBOX cannot be used, so each wait takes a connection. ${cure}`);
    this.hasWarned = true;
    return (this.isUsable = false);
  }
}
