package redisrl;

/** What limits do while Redis is down. Locks, requests and pages always fail then. */
public enum WhenDown {
  /** Limits pass, and their replies are marked as unchecked. */
  ALLOW,
  /** Limits throw {@link UnavailableException}. */
  REFUSE
}
