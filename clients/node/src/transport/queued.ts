/** One call that waits through an inbox, from its first send to its answer. */

import { isReply, isTimeout, NotSent, Overdue, QueueFull, Unavailable } from "../errors.js";
import { now } from "../timing.js";
import type { Word } from "../values.js";
import type { Cleanup } from "./cleanup.js";
import type { Inboxes } from "./inboxes.js";
import type { Link } from "./link.js";
import { GRACE_MS, isGrant, type Progress, type Request } from "./request.js";
import type { Waiter } from "./waiter.js";

type Queued = [refused: unknown, status: unknown, inboxId: unknown, waitLeftMs: unknown];

function isQueued(reply: unknown): reply is Queued {
  return String((reply as unknown[])[1]) === "queued";
}

function isOutage(error: unknown): error is Unavailable {
  return error instanceof Unavailable && !(error instanceof QueueFull);
}

/** A cluster client sends a call again after some errors, and in the end reports them in its own words. */
function isFromServer(error: Unavailable): boolean {
  return isReply(error) || /Last error: \w+: [A-Z]{3,} /.test(error.message);
}

function isCutConnection(error: Unavailable): boolean {
  const wasCutOnItsWay = !(error instanceof NotSent) && !(error instanceof Overdue);
  return wasCutOnItsWay && !isFromServer(error) && !isTimeout(error);
}

export class QueuedCall {
  private readonly waiter: Waiter;
  private readonly progress: Progress;
  private sends = 0;
  private wasQueued = false;
  /** The server has ended the wait under the present tag. */
  private hasEnded = false;
  /** The server has answered the present tag with an error, and may repeat that for 30 s. */
  private isTagSpoiled = false;

  constructor(
    private readonly link: Link,
    private readonly inboxes: Inboxes,
    private readonly cleanup: Cleanup,
    private readonly request: Request,
  ) {
    this.waiter = inboxes.register();
    this.progress = request.progress ?? {};
  }

  async run(): Promise<unknown> {
    try {
      const answer = await this.waitForAnswer();
      if (this.wasQueued) this.progress.hasLapsed = this.request.isLapsed?.(answer);
      return answer;
    } catch (error) {
      throw this.giveUp(error);
    } finally {
      this.inboxes.forget(this.waiter);
    }
  }

  private async waitForAnswer(): Promise<unknown> {
    const { waiter, progress } = this;
    const { key, signal } = this.request;
    for (;;) {
      const isLastTry = this.leftMs() <= 0 && !waiter.isTold;
      try {
        const reply = await (isLastTry ? this.end() : this.ask());
        if (!isQueued(reply)) return reply;
        this.wasQueued = true;
        this.hasEnded = false;
        // A server that has lost the call starts its wait afresh, so only the first time counts.
        progress.deadline ??= now() + Number(reply[3]);
        this.inboxes.listen(waiter, String(reply[2]), key);
        waiter.noteSent(true);
      } catch (error) {
        if (isLastTry || signal?.aborted || !isOutage(error)) throw error;
        if (progress.deadline === undefined) {
          // A call that was never queued outlasts no outage, but one cut connection is none.
          if (this.sends > 1 || !isCutConnection(error)) throw error;
          continue;
        }
        this.inboxes.resendLater(waiter, key);
        waiter.noteSent(false);
      }
      await waiter.sleep(this.leftMs(), signal);
    }
  }

  private leftMs(): number {
    return (this.progress.deadline ?? Infinity) + GRACE_MS - now();
  }

  private async ask(): Promise<unknown> {
    const wasTold = this.waiter.isTold;
    this.waiter.isTold = false;
    this.hasEnded ||= wasTold;
    const earlier = this.isTagSpoiled ? await this.leaveTag() : null;
    if (earlier !== null) return earlier;
    const sentAt = now();
    try {
      const reply = await this.send();
      if (this.hasEnded && !isQueued(reply)) this.progress.collectedAt = sentAt;
      return reply;
    } catch (error) {
      if (this.progress.deadline !== undefined && isOutage(error)) this.isTagSpoiled = isFromServer(error);
      throw error;
    }
  }

  private send(): Promise<unknown> {
    const words = this.request.waitingWords(["INBOX", this.inboxes.name, this.waiter.tag]);
    this.sends++;
    const { key, signal } = this.request;
    if (this.progress.deadline === undefined) return this.link.send(key, words, signal);
    // A wait that has begun is not ended by what other calls have found.
    return this.link.insist(key, words, signal);
  }

  private cancelWords(): Word[] {
    return ["RL.CANCEL", this.request.key, this.inboxes.name, this.waiter.tag];
  }

  /** Gives the answer that could not be collected, as on a full server. If there is none, takes a new tag. */
  private async leaveTag(): Promise<unknown> {
    const { key, signal } = this.request;
    try {
      const answer = await this.link.insist(key, this.cancelWords(), signal);
      // The refusal of a call that still waited comes only from the cancelling.
      if (answer !== null && (this.hasEnded || isGrant(answer))) return answer;
    } catch (error) {
      if (!isOutage(error) || !isFromServer(error)) throw error;
    }
    this.inboxes.giveNewTag(this.waiter);
    this.hasEnded = false;
    this.isTagSpoiled = false;
    return null;
  }

  /** Takes the answer at the deadline. */
  private async end(): Promise<unknown> {
    const answer = await this.link.send(this.request.key, this.cancelWords(), this.request.signal);
    // The server had lost the call. Under a cancelled tag it is judged at once.
    return answer ?? this.send();
  }

  /** Takes the call out of the server's queue if it may be there, and gives the caller's error. */
  private giveUp(error: unknown): unknown {
    const wasTurnedAway = this.sends === 1 && !this.wasQueued && (error instanceof NotSent || isReply(error));
    if (wasTurnedAway) return error;
    const words = this.cancelWords();
    this.progress.cancelling = this.cleanup.cancel(() => this.link.insist(this.request.key, words));
    // An earlier send has reached the server, so something may have been granted.
    return error instanceof NotSent ? new Unavailable(error.message, { cause: error }) : error;
  }
}
