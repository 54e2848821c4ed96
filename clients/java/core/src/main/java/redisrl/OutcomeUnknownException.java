package redisrl;

/** Throw this from the work of a request that may have happened. Its claim is then kept. */
public final class OutcomeUnknownException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** Wraps the failure that left the outcome open. */
  public OutcomeUnknownException(Throwable cause) {
    super(cause);
  }
}
