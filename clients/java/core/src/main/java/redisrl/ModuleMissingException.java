package redisrl;

/** The server does not know one of the module's commands. */
public final class ModuleMissingException extends RuntimeException {
  private static final long serialVersionUID = 1;

  ModuleMissingException(Throwable cause) {
    super(
        cause.getMessage()
            + ". Load the redis-rl module of this library's version, with"
            + " 'loadmodule /path/to/libredis_rl.so'",
        cause);
  }
}
