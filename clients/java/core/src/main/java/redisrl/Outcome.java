package redisrl;

import static java.nio.charset.StandardCharsets.UTF_8;

import org.jspecify.annotations.Nullable;

/**
 * What came of {@link RedisRl#once}.
 *
 * @param result what the work gave, now or earlier; null for a duplicate if that was too large to
 *     store
 * @param replayed the request had run before, so the work was not called
 * @param recorded duplicates will hear of it; if not, that is logged, and you must not retry
 */
@SuppressWarnings("ArrayRecordComponent")
public record Outcome(byte @Nullable [] result, boolean replayed, boolean recorded) {
  /** Gives the result as UTF-8 text. */
  public @Nullable String text() {
    return result == null ? null : new String(result, UTF_8);
  }
}
