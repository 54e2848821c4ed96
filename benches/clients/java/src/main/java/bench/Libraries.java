package bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.github.bucket4j.Bucket;
import io.github.bucket4j.BucketConfiguration;
import io.github.bucket4j.distributed.ExpirationAfterWriteStrategy;
import io.github.bucket4j.distributed.proxy.ProxyManager;
import io.github.bucket4j.redis.lettuce.Bucket4jLettuce;
import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RRateLimiter;
import org.redisson.api.RateType;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import redisrl.HeldLock;
import redisrl.RedisRl;
import redisrl.Rule;
import redisrl.WhenDown;

/** Each library's limiter and lock, with its default settings. */
final class Libraries {
  private static final long ROOMY_LIMIT = 1_000_000_000;
  private static final Duration WINDOW = Duration.ofMinutes(1);

  /** Runs work under a lock. */
  interface Lock extends Consumer<Runnable> {}

  private final String url;
  private final RedisClient lettuce;
  final RedisRl rl;

  // A rival connects only if it is used, so that its connections do not count as ours.
  private @Nullable RedissonClient redisson;
  private @Nullable ProxyManager<byte[]> buckets;

  Libraries(String url) {
    this.url = url;
    lettuce = RedisClient.create(url);
    rl = RedisRl.builder(lettuce, WhenDown.REFUSE).build();
  }

  BooleanSupplier ourLimit(String key) {
    Rule rule = Rule.fixed(key, ROOMY_LIMIT, WINDOW);
    return () -> rl.limit(rule).allowed();
  }

  BooleanSupplier redissonLimit(String key) {
    RRateLimiter limiter = redisson().getRateLimiter(key);
    limiter.trySetRate(RateType.OVERALL, ROOMY_LIMIT, WINDOW);
    return limiter::tryAcquire;
  }

  BooleanSupplier bucket4jLimit(String key) {
    if (buckets == null) {
      buckets =
          Bucket4jLettuce.casBasedBuilder(lettuce)
              .expirationAfterWrite(
                  ExpirationAfterWriteStrategy.basedOnTimeForRefillingBucketUpToMax(WINDOW))
              .build();
    }
    BucketConfiguration limits =
        BucketConfiguration.builder()
            .addLimit(limit -> limit.capacity(ROOMY_LIMIT).refillGreedy(ROOMY_LIMIT, WINDOW))
            .build();
    Bucket bucket = buckets.getProxy(key.getBytes(UTF_8), () -> limits);
    return () -> bucket.tryConsume(1);
  }

  Lock ourLock(String key) {
    return work -> {
      try (HeldLock lock = rl.lock(key)) {
        lock.check();
        work.run();
      }
    };
  }

  Lock redissonLock(String key) {
    return under(redisson().getLock(key));
  }

  Lock redissonFairLock(String key) {
    return under(redisson().getFairLock(key));
  }

  private static Lock under(RLock lock) {
    return work -> {
      lock.lock();
      try {
        work.run();
      } finally {
        lock.unlock();
      }
    };
  }

  private RedissonClient redisson() {
    if (redisson == null) {
      Config config = new Config();
      config.useSingleServer().setAddress(url);
      redisson = Redisson.create(config);
    }
    return redisson;
  }
}
