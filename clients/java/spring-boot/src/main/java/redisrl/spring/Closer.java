package redisrl.spring;

import java.util.List;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.SmartLifecycle;
import redisrl.RedisRl;

/**
 * Spring stops the Redis client before it destroys any bean, and the last commits still need that.
 */
final class Closer implements SmartLifecycle {
  /** This stops after the web server and the executors, and just before the client's phase 0. */
  private static final int PHASE = 1;

  private final ConfigurableApplicationContext context;
  private final List<RedisRl> libraries;
  private volatile boolean isRunning;

  Closer(ConfigurableApplicationContext context, List<RedisRl> libraries) {
    this.context = context;
    this.libraries = libraries;
  }

  @Override
  public void start() {
    isRunning = true;
  }

  @Override
  public void stop() {
    isRunning = false;
    // A context that is only paused, as between tests, starts again.
    if (context.isClosed()) {
      libraries.forEach(RedisRl::close);
    }
  }

  @Override
  public boolean isRunning() {
    return isRunning;
  }

  @Override
  public int getPhase() {
    return PHASE;
  }
}
