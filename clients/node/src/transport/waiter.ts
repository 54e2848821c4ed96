/** The sleeping side of a call that waits through an inbox. */

import { ignore, pause } from "../timing.js";

export class Waiter {
  tag = "";
  /** The server has ended its wait, so its answer can be collected. */
  isTold = false;
  /** Why it cannot wait any longer. */
  failure?: unknown;
  /** The calls of the inbox, or of the resends, that it sleeps among. */
  private company?: Set<Waiter>;
  private wake = ignore as () => void;
  private onResent?: (wasAnswered: boolean) => void;

  /** `arrival` counts the process's calls, so a lower one is older. */
  constructor(readonly arrival: number) {}

  join(company: Set<Waiter>): void {
    this.leave();
    this.company = company.add(this);
  }

  leave(): void {
    this.company?.delete(this);
    this.company = undefined;
  }

  async sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
    const mustSleep = !this.isTold && !this.failure && ms > 0;
    if (mustSleep) await pause(ms, signal, new Promise<void>((resolve) => (this.wake = resolve)));
    this.leave();
    if (this.failure) throw this.failure;
  }

  tell(): void {
    this.isTold = true;
    this.leave();
    this.wake();
  }

  fail(failure: unknown): void {
    this.failure = failure;
    this.leave();
    this.wake();
  }

  /** Makes the call be sent again, and gives whether the server has answered it. */
  resend(): Promise<boolean> {
    this.leave();
    this.wake();
    return new Promise((resolve) => (this.onResent = resolve));
  }

  noteSent(wasAnswered: boolean): void {
    this.onResent?.(wasAnswered);
    this.onResent = undefined;
  }
}
