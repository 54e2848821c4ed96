package redisrl;

import org.jspecify.annotations.Nullable;

/** Your code, which runs while a lease is held. */
@FunctionalInterface
public interface Work<H extends Held, T extends @Nullable Object, E extends Exception> {
  /** Does the work. */
  T run(H held) throws E;
}
