package redisrl;

/** A lease ended before the work did, so another owner may have acted meanwhile. */
public final class LeaseLostException extends RuntimeException {
  private static final long serialVersionUID = 1;

  LeaseLostException(String key) {
    super("the lease on " + Names.quoted(key) + " was lost");
  }
}
