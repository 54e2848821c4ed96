package redisrl;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** A page of an export. */
public final class PageRequest {
  Duration lease = Durations.DEFAULT_LEASE;
  private final long limit;
  private final long offset;
  private final Duration window;
  private final long maxLimit;
  private boolean isAnyOrder;
  private @Nullable Integer repeats;

  /**
   * Describes a page.
   *
   * @param limit the rows in this page, as the remote caller asked
   * @param offset its first row, as the remote caller asked
   * @param window each row is served once in this time
   * @param maxLimit the largest limit that is allowed
   */
  public PageRequest(long limit, long offset, Duration window, long maxLimit) {
    this.limit = limit;
    this.offset = offset;
    this.window = window;
    this.maxLimit = maxLimit;
  }

  /** Sets how long the claim outlives a dead worker. The default is 30 s. */
  public PageRequest lease(Duration lease) {
    this.lease = lease;
    return this;
  }

  /** Allows any rows that have not been served. */
  public PageRequest anyOrder() {
    isAnyOrder = true;
    return this;
  }

  /** Allows the last page so many more times. */
  public PageRequest repeats(int repeats) {
    this.repeats = repeats;
    return this;
  }

  WireCommand withoutOwner(String key) {
    WireCommand call =
        new WireCommand(
            "RL.PAGE", key, limit, offset, Durations.word(window), "MAXLIMIT", maxLimit);
    return call.flag("ANYORDER", isAnyOrder).option("REPEATS", repeats);
  }

  GrantRequest toRequest(String key, String owner, boolean isBlock) {
    WireCommand call =
        withoutOwner(key).option("OWNER", owner).option("LEASE", Durations.word(lease));
    call.takingLease(key, owner, false);
    return new GrantRequest(
        call, owner, new GrantRequest.Undo(Lease.release(key, owner, null), lease, isBlock));
  }
}
