package redisrl;

import org.jspecify.annotations.Nullable;

/** Redis cannot be reached, or cannot decide now. */
public final class UnavailableException extends RuntimeException {
  private static final long serialVersionUID = 1;

  enum Reason {
    /** No connection could be made, so the call has not been sent. */
    UNREACHABLE,
    /** The connection broke or the node fell silent, so the call may have run. */
    NO_REPLY,
    /** The node has said that it cannot serve. */
    CANNOT_SERVE,
    /** The call timed out while the node answered others, so it may have run. */
    SLOW,
    NO_ROOM,
    NOT_REPLICATED,
    CLOSED
  }

  final Reason reason;

  UnavailableException(Reason reason, @Nullable String message, @Nullable Throwable cause) {
    super(message, cause);
    this.reason = reason;
  }

  static UnavailableException closed() {
    return new UnavailableException(Reason.CLOSED, "this RedisRl has been closed", null);
  }

  /** Only an outage can lift a limit. Any flood could bring about the other reasons. */
  boolean isOutage() {
    return reason == Reason.UNREACHABLE
        || reason == Reason.NO_REPLY
        || reason == Reason.CANNOT_SERVE;
  }

  boolean mayHaveRun() {
    return reason != Reason.UNREACHABLE
        && reason != Reason.CANNOT_SERVE
        && reason != Reason.NO_ROOM;
  }
}
