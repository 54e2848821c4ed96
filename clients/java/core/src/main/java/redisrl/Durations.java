package redisrl;

import java.time.Duration;

/** Durations as the module takes them, and deadlines on the clock of {@link System#nanoTime}. */
final class Durations {
  static final Duration LONGEST = Duration.ofDays(3650);
  static final Duration DEFAULT_LEASE = Duration.ofSeconds(30);

  private Durations() {}

  /** Rounds up, since the module takes nothing under 1 ms. */
  static String word(Duration span) {
    if (span.isNegative() || span.compareTo(LONGEST) > 0) {
      throw new IllegalArgumentException("a duration must be from 0 to 3650 days, not " + span);
    }
    return span.plusNanos(999_999).toMillis() + "ms";
  }

  /** A wait that is already over counts as none, and an endless one as the longest. */
  static Duration asWait(Duration span) {
    return span.isNegative() ? Duration.ZERO : min(span, LONGEST);
  }

  static Duration min(Duration first, Duration second) {
    return first.compareTo(second) <= 0 ? first : second;
  }

  static Duration max(Duration first, Duration second) {
    return first.compareTo(second) >= 0 ? first : second;
  }

  static long deadlineNs(Duration fromNow) {
    return System.nanoTime() + fromNow.toNanos();
  }

  static Duration left(long deadlineNs) {
    return Duration.ofNanos(Math.max(deadlineNs - System.nanoTime(), 0));
  }

  static boolean hasPassed(long deadlineNs) {
    return System.nanoTime() - deadlineNs >= 0;
  }
}
