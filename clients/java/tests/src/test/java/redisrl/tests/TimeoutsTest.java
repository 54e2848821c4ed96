package redisrl.tests;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.event.command.CommandListener;
import io.lettuce.core.event.command.CommandSucceededEvent;
import io.lettuce.core.output.StatusOutput;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.CommandType;
import java.time.Duration;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import redisrl.RedisRl;
import redisrl.Rule;
import redisrl.UnavailableException;
import redisrl.WhenDown;

class TimeoutsTest extends OnRedis {
  private static final Rule RULE = Rule.fixed("limit", 1000, HOUR);

  @Test
  void aBlockedThreadOfLettuceIsNoOutage() {
    AtomicBoolean blocks = new AtomicBoolean();
    Semaphore goOn = new Semaphore(0);
    try (RedisClient client = RedisClient.create(URL + "?timeout=1s");
        RedisRl rl = RedisRl.builder(client, WhenDown.ALLOW).build()) {
      client.addListener(
          new CommandListener() {
            @Override
            public void commandSucceeded(CommandSucceededEvent event) {
              if (blocks.getAndSet(false)) {
                goOn.acquireUninterruptibly();
              }
            }
          });
      blocks.set(true);
      assertFalse(rl.limit(RULE).unchecked());
      try {
        assertThrows(UnavailableException.class, () -> rl.limit(RULE));
      } finally {
        goOn.release();
      }
    }
  }

  @Test
  void aSilentServerIsAnOutageAlsoUnderAFixedTimeout() {
    try (RedisClient client = RedisClient.create(URL);
        RedisRl rl = RedisRl.builder(client, WhenDown.ALLOW).build()) {
      client.setOptions(
          ClientOptions.builder()
              .timeoutOptions(TimeoutOptions.enabled(Duration.ofSeconds(1)))
              .build());
      assertFalse(rl.limit(RULE).unchecked());
      send("PAUSE", "60000", "WRITE");
      try {
        assertTrue(rl.limit(RULE).unchecked());
      } finally {
        send("UNPAUSE");
      }
    }
  }

  @Test
  void theLibrarysOwnTimeoutEndsACallBeforeThatOfTheClient() {
    try (RedisClient client = RedisClient.create(URL + "?timeout=1h");
        RedisRl rl = RedisRl.builder(client, WhenDown.ALLOW).build()) {
      assertFalse(rl.limit(RULE).unchecked());
      send("PAUSE", "3600000", "WRITE");
      try {
        assertTrue(rl.limit(RULE).unchecked());
      } finally {
        send("UNPAUSE");
      }
    }
  }

  private static void send(String... words) {
    REDIS.dispatch(
        CommandType.CLIENT,
        new StatusOutput<>(StringCodec.UTF8),
        new CommandArgs<>(StringCodec.UTF8).addValues(words));
  }
}
