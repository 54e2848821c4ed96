/** Tells the user's observer what the server cannot see. */

import { messageOf, Unavailable } from "../errors.js";
import { now } from "../timing.js";
import type { Decision, LimitReply } from "./replies.js";

/** A decision, or the loss of a lease. */
export interface Event {
  /** Such as `"RL.FIXED"`. A lost lease has the command that granted it. */
  readonly command: string;
  /** Of a call with several rules, this is the key of the first. */
  readonly key: string;
  /** As the server knows it, so a long name is a digest. */
  readonly tenant: string | undefined;
  /** How long the call took, with its wait. For a lost lease, this counts up to the loss. */
  readonly seconds: number;
  /** `remembered` is a refusal that was repeated from memory. */
  readonly outcome: "allowed" | "refused" | "remembered" | "unchecked" | "unavailable" | "lost";
}

/** Tells of one call's outcome. */
export type Tell = (outcome: Event["outcome"]) => void;

export class Observer {
  constructor(
    private readonly observe: (event: Event) => unknown,
    private readonly warn: (message: string) => void,
  ) {
    if (typeof observe !== "function") throw new TypeError("observer must be a function");
  }

  /** Starts the clock of one call. */
  begin(command: string, key: string, tenant?: string): Tell {
    const askedAt = now();
    // It is async, so that an observer's rejected promise is caught too.
    const tell = async (outcome: Event["outcome"]) =>
      await this.observe({ command, key, tenant, seconds: (now() - askedAt) / 1_000, outcome });
    return (outcome) =>
      void tell(outcome).catch((error) => this.warn(`the observer has failed: ${messageOf(error)}`));
  }
}

/** A reply that is there at once has been remembered. */
export function told<T extends Decision>(tell: Tell | undefined, reply: T | Promise<T>): T | Promise<T> {
  if (tell && reply instanceof Promise) {
    void reply.then(
      ({ allowed, unchecked }: Partial<LimitReply>) =>
        tell(unchecked ? "unchecked" : allowed ? "allowed" : "refused"),
      (error) => error instanceof Unavailable && tell("unavailable"),
    );
  } else tell?.("remembered");
  return reply;
}
