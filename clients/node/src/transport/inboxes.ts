/** The process's inboxes, one on each node where its calls wait, and their readers. */

import { Unavailable } from "../errors.js";
import { backoffMs, later, pause } from "../timing.js";
import { Connections } from "./connections.js";
import type { Link } from "./link.js";
import { CLOSED } from "./request.js";
import { Resends } from "./resends.js";
import { Waiter } from "./waiter.js";

const READ_MS = 1_000;
// The server closes an inbox that has been unused for so long.
const IDLE_MS = 5_000;

interface Inbox {
  readonly id: string;
  readonly waiters: Set<Waiter>;
  /** The key of the latest call that was queued. It takes a read to the right node. */
  key: string;
  cursor: string;
  isBeingRead: boolean;
  forgetting?: NodeJS.Timeout;
}

export class Inboxes {
  private readonly byTag = new Map<string, Waiter>();
  private readonly byId = new Map<string, Inbox>();
  private readonly resends = new Resends();
  private readonly reading: Connections;
  private lastNumber = 0;

  constructor(
    private readonly link: Link,
    readonly name: string,
  ) {
    // There is one read for each inbox, and none may queue behind another.
    this.reading = new Connections(link, Infinity);
  }

  /** A tag can be told before the reply `queued` has been handled, so this comes before the first send. */
  register(): Waiter {
    const waiter = new Waiter(++this.lastNumber);
    this.giveNewTag(waiter);
    return waiter;
  }

  giveNewTag(waiter: Waiter): void {
    this.byTag.delete(waiter.tag);
    waiter.tag = String(++this.lastNumber);
    waiter.isTold = false;
    this.byTag.set(waiter.tag, waiter);
  }

  forget(waiter: Waiter): void {
    this.byTag.delete(waiter.tag);
    waiter.leave();
    waiter.noteSent(true);
  }

  /** Wakes the waiter when its tag is told, or when it must be sent again because the inbox is gone. */
  listen(waiter: Waiter, id: string, key: string): void {
    const inbox = this.byId.get(id) ?? { id, waiters: new Set(), key, cursor: "0", isBeingRead: false };
    this.byId.set(id, inbox);
    inbox.key = key;
    waiter.join(inbox.waiters);
    if (!inbox.isBeingRead) void this.keepReading(inbox);
  }

  resendLater(waiter: Waiter, key: string): void {
    this.resends.add(this.link.driver.nodeOf(key), waiter);
  }

  private async keepReading(inbox: Inbox): Promise<void> {
    inbox.isBeingRead = true;
    clearTimeout(inbox.forgetting);
    let failures = 0;
    while (inbox.waiters.size > 0 && !this.link.isClosed) {
      try {
        await this.read(inbox);
        failures = 0;
      } catch (error) {
        if (error instanceof Unavailable) await pause(backoffMs(++failures));
        // A denial does not pass by itself, and nothing would tell these calls.
        else for (const waiter of inbox.waiters) waiter.fail(error);
      }
    }
    inbox.isBeingRead = false;
    // The cursor is kept for the next call.
    inbox.forgetting = later(IDLE_MS, () => this.byId.delete(inbox.id));
  }

  private async read(inbox: Inbox): Promise<void> {
    const { key } = inbox;
    const words = ["RL.INBOX", key, inbox.id, inbox.cursor, `${READ_MS}ms`];
    const [reply] = await this.reading.send(key, () => [words], READ_MS + this.link.settings.timeoutMs);
    if (reply === null) {
      for (const waiter of inbox.waiters) this.resendLater(waiter, key);
      return;
    }
    const [cursor, tags] = reply as [unknown, unknown[]];
    inbox.cursor = String(cursor);
    for (const tag of tags) this.byTag.get(String(tag))?.tell();
  }

  close(): void {
    const closed = new Error(CLOSED);
    for (const waiter of this.byTag.values()) waiter.fail(closed);
    this.reading.pool.close();
  }
}
