package redisrl;

import java.util.Locale;

/** How a request or a page stands, or why work was refused. */
public enum Status {
  /** Nobody has run the request. */
  NEW,
  /** An earlier owner's work may or may not have happened. */
  RECOVERED,
  /** The request has run. */
  DONE,
  /** The key was used with another fingerprint. */
  MISMATCH,
  /** An earlier attempt failed or died, and may have done the work. */
  UNKNOWN,
  /** Another owner holds the request, the page or the lock. */
  BUSY,
  /** The page may be served. */
  OK,
  /** Some of the page's rows have been served. */
  REPEAT,
  /** The page would skip rows. */
  AHEAD,
  /** The page is above its largest limit. */
  OVERSIZE,
  /** A rate limit has no room. */
  LIMITED;

  static Status of(String word) {
    return valueOf(word.toUpperCase(Locale.ROOT));
  }

  /** Gives the module's word, such as {@code repeat}. */
  public String word() {
    return name().toLowerCase(Locale.ROOT);
  }
}
