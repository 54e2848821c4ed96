package redisrl;

/** The server has no redis-rl, or one that is too old for the call. */
public final class ModuleMissingException extends RuntimeException {
  private static final long serialVersionUID = 1;

  ModuleMissingException(Throwable cause) {
    super(
        "the server has no redis-rl, or one that is too old for this call; load this version with"
            + " 'loadmodule /path/to/libredis_rl.so'",
        cause);
  }
}
