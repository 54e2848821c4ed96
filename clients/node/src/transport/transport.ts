/** Chooses how a command reaches the server. */

import { messageOf, ModuleMissing, moduleMissing } from "../errors.js";
import type { Word } from "../values.js";
import { BlockingCalls } from "./blocking.js";
import { Cleanup } from "./cleanup.js";
import { Connections } from "./connections.js";
import { Inboxes } from "./inboxes.js";
import type { Link } from "./link.js";
import { QueuedCall } from "./queued.js";
import { CLOSED, type Errand, type Request } from "./request.js";
import { Sender } from "./sender.js";
import { InboxSupport, isInboxDenied } from "./support.js";

const RENEWING_CONNECTIONS = 8;

export class Transport {
  readonly cleanup = new Cleanup();
  private readonly sender: Sender;
  private readonly support: InboxSupport;
  private readonly inboxes: Inboxes;
  private readonly blocking: BlockingCalls;
  private readonly renewing: Connections;

  constructor(
    readonly link: Link,
    inboxName: string,
    warn: (message: string) => void,
  ) {
    this.sender = new Sender(link);
    this.support = new InboxSupport(link, warn);
    this.inboxes = new Inboxes(link, inboxName);
    this.blocking = new BlockingCalls(this.sender);
    this.renewing = new Connections(link, RENEWING_CONNECTIONS);
  }

  /** For a command that never waits. */
  send(errand: Errand, words: Word[]): Promise<unknown> {
    return this.sender.send(errand, words);
  }

  request(request: Request): Promise<unknown> {
    const asking = request.waitMs > 0 ? this.wait(request) : this.sender.send(request, request.words());
    if (!request.hasOptionsArgument) return asking;
    return asking.catch(async (error: unknown) => {
      // An older module takes the options for a key, which can be in another slot or be denied.
      const mayBeTooOld = /^(CROSSSLOT|NOPERM) /.test(messageOf(error));
      if (!mayBeTooOld || !(await this.support.isModuleTooOld(request.key))) throw error;
      throw moduleMissing(String(request.words()[0]), error);
    });
  }

  private async wait(request: Request): Promise<unknown> {
    const hasInbox = this.support.isUsable ?? (await this.support.findOut(request.key, request.signal));
    if (this.link.isClosed) throw new Error(CLOSED);
    try {
      if (!hasInbox) return await this.blocking.wait(request);
      return await new QueuedCall(this.sender, this.inboxes, this.cleanup, request).run();
    } catch (error) {
      // The module or the user's rights may have changed, so the next wait asks again.
      if (error instanceof ModuleMissing || isInboxDenied(error)) this.support.isUsable = undefined;
      throw error;
    }
  }

  /** Sends past the calls that are queued in the user's client, if a connection is to be had. */
  renew(key: string, words: Word[], timeoutMs: number): Promise<unknown> {
    const limitMs = Math.min(timeoutMs, this.link.settings.timeoutMs);
    return this.renewing.sendInTurn({ key }, words, limitMs).catch(() => this.link.send(key, words));
  }

  /** Ends the waits. Other calls that are under way keep their connections until they are answered. */
  close(): void {
    this.link.isClosed = true;
    this.inboxes.close();
    this.blocking.close();
    this.sender.close();
    this.renewing.pool.closeIdle();
  }
}
