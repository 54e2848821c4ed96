export {
  LeaseLost,
  LockRefused,
  ModuleMissing,
  NotReplicated,
  PageRefused,
  QueueFull,
  RateLimited,
  Refused,
  RequestRefused,
  ResultNotKept,
  Unavailable,
} from "./errors.js";
export type { Held, Lock, PageClaim, RequestClaim, Reservation } from "./leases/held.js";
export type { Event } from "./commands/observer.js";
export type * from "./options.js";
export type { Decision, IdemReply, Info, LimitReply, LockReply, PageReply } from "./commands/replies.js";
export { type LockOptions, type OnceOptions, type RedisClient, type ReserveOptions, RL } from "./rl.js";
export { bucket, fixed, slide, slot } from "./commands/rules.js";
export type {
  BucketOptions,
  FixedOptions,
  LimitOptions,
  Rule,
  RuleOptions,
  Rules,
  SharingOptions,
  SlideOptions,
  SlotOptions,
  TenantOptions,
} from "./commands/rules.js";
export type { Duration } from "./values.js";
