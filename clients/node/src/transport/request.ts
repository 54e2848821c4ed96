/** What the transport is asked to send, and what it tells of a wait. */

import { now } from "../timing.js";
import type { Word } from "../values.js";

/** The server ends a wait by itself, and is given this long to say so. */
export const GRACE_MS = 100;
export const CLOSED = "the RL was closed during the wait";

/** A command that may wait on the server. */
export interface Request {
  /** The command's first key, with the client's prefix. */
  key: string;
  signal?: AbortSignal;
  /** The longest of its waits, or 0. */
  waitMs: number;
  /** The command without any wait. */
  words(): Word[];
  /** The command with its waits. `inbox` is `INBOX name tag`. */
  waitingWords(inbox: string[]): Word[];
  /** Whether this answer, to a call that was queued, can mean that its lease ended before it was collected. */
  isLapsed?(reply: unknown): boolean;
  progress?: Progress;
}

/** What has become of a wait. The transport fills it in. Times are on this machine's clock. */
export interface Progress {
  /** It is set when the call is first queued, and never moves. */
  deadline?: number;
  /** When the call was sent that collected the answer, and so renewed its leases. */
  collectedAt?: number;
  hasLapsed?: boolean;
  wasGranted?: boolean;
  /** With an observer, this tells it that the call's lease is lost. */
  tell?: (outcome: "lost") => void;
  /** Of a call that was given up. It ends when the server can no longer grant the call. */
  cancelling?: Promise<void>;
}

export function hasTimeLeft({ deadline = 0 }: Progress): boolean {
  return now() + GRACE_MS < deadline;
}

export function isGrant(reply: unknown): boolean {
  return Number((reply as unknown[])[0]) === 1;
}
