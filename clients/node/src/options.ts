/** The settings of an RL, and the options of its methods. */

import type { Event } from "./commands/observer.js";
import type { SharingOptions } from "./commands/rules.js";
import type { Duration } from "./values.js";

/** How an RL behaves. */
export interface Settings {
  /** Whether limits pass while Redis is down. Locks, slots, requests and pages never do. */
  whenDown: "allow" | "refuse";
  /** How long a call may take, beyond any wait. A node that is silent for so long is down. The default is 5 s. */
  timeout?: Duration;
  /** Starts the name of each owner, so that `RL.INFO` shows who holds. The default is host and pid. */
  label?: string;
  /** How many replicas must confirm each lease and commit. By default one confirms a request or a lock with one permit, if the node has a replica. */
  replicas?: number;
  /** How soon they must confirm it. The default is 1 s. */
  replicaTimeout?: Duration;
  /** Repeats a limiter's refusal from memory for up to 1 s, so that a flood hardly reaches Redis. */
  rememberRefusals?: boolean;
  /** Bounds the connections on which calls wait for replicas. Further calls queue. The default is 64. */
  maxConnections?: number;
  /** Gets an event for each decision and each lost lease. Its errors go to `warn`. */
  observer?: (event: Event) => unknown;
  /** Gets warnings, such as a result that was not stored. The default is `console.warn`. */
  warn?: (message: string) => void;
}

/** A call that can be cancelled. */
export interface Cancellable {
  /** Cancels the call, which then throws the signal's reason. */
  signal?: AbortSignal;
}

/** A call that takes its turn with waiters. */
export interface CallOptions extends Cancellable {
  /** From -100 to 100. The call passes waiters of a lower priority, even if it does not wait. The default is 0. */
  priority?: number;
}

/** The options of a call with several rules. */
export interface WholeCallOptions extends CallOptions {
  /** The wait of each rule that has no `wait` of its own, and no `ban`, `force`, `peek` or `shadow`. */
  wait?: Duration;
}

/** A call that takes a lease. */
export interface LeaseOptions extends Cancellable {
  /** How long the lease lasts after its holder has died. The default is 30 s. */
  lease?: Duration;
}

/** The options of `tryLock`. */
export interface TryLockOptions extends SharingOptions, CallOptions {
  /** A new name for this hold, so that a resent call adds no second one. */
  id: string;
  /** How long to wait for the lock, in order of arrival. The default is 0. */
  wait?: Duration;
}

/** How a request is claimed. */
export interface RequestOptions extends LeaseOptions {
  /** What tells this request from another under the same key, in up to 1,024 bytes. */
  fingerprint?: string | Uint8Array;
  /** How long to wait for a duplicate that is in flight. The default is 0. */
  wait?: Duration;
  /** Lets a request run again after an attempt that failed or died, and may have done the work. The default is false. */
  takeover?: boolean;
  /** Tells a person which request this is, in up to 1,024 bytes. `RL.INFO` shows it until the commit. */
  note?: string;
}

/** What only the plain commands for requests and pages take. */
export interface OwnerOptions {
  /** A new random name that claims it, until `commit` or `release`. Without one it counts at once. */
  owner?: string;
  /** Answers as the call would, and writes nothing. */
  peek?: boolean;
}

/** The options of `idem`. */
export interface IdemOptions extends RequestOptions, OwnerOptions {}

/** The options of `page`. */
export interface PageOptions extends LeaseOptions {
  /** The largest page. It is required, because the remote caller picks `limit`. */
  maxLimit: number;
  /** Allows any rows that have not been served, for parallel exports. */
  anyOrder?: boolean;
  /** Allows the last page this many more times, for a response that was lost. */
  repeats?: number;
}

/** The options of `tryPage`. */
export interface TryPageOptions extends PageOptions, OwnerOptions {}

/** The options of `scan`. */
export interface ScanOptions {
  /** A pattern for the keys, as in Redis's `SCAN`. */
  match?: string;
  /** Only keys of this kind, such as `"lock"`. */
  kind?: string;
  /** Only requests that are `"busy"`, `"done"` or `"unknown"`, or keys that are `"overridden"` or `"waited"` at. */
  status?: string;
}
