package redisrl.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import org.junit.jupiter.api.Test;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import redisrl.LockOptions;
import redisrl.RedisRl;
import redisrl.Rule;
import redisrl.UnavailableException;

class StarterTest extends OnRedis {
  @EnableAutoConfiguration
  static class Worker {}

  private static ConfigurableApplicationContext start(String... settings) {
    return new SpringApplicationBuilder(Worker.class).web(WebApplicationType.NONE).run(settings);
  }

  @Test
  void itDoesNotStartWithoutAPolicyForOutages() {
    String message = assertThrows(RuntimeException.class, StarterTest::start).getMessage();
    assertTrue(message.contains("set redis-rl.when-down to allow or refuse"), message);
  }

  @Test
  void itUsesTheApplicationsSettingsAlsoAfterAPause() {
    try (ConfigurableApplicationContext context =
        start(
            "--redis-rl.when-down=refuse",
            "--redis-rl.label=shop",
            "--spring.data.redis.url=" + URL + "/3")) {
      RedisRl rl = context.getBean(RedisRl.class);
      assertTrue(rl.plain().newOwner().startsWith("shop:"));
      assertEquals(4, rl.limit(Rule.fixed("a", 5, HOUR)).remaining());
      context.stop();
      context.start();
      assertEquals(3, rl.limit(Rule.fixed("a", 5, HOUR)).remaining());
      assertTrue(REDIS.info("keyspace").contains("db3:keys=1"));
    }
  }

  @Test
  void closingTheContextCancelsWaitsWhileTheClientStillWorks() throws InterruptedException {
    RL.plain().tryLock("job", "ann", "1", new LockOptions().lease(HOUR));
    ConfigurableApplicationContext context = start("--redis-rl.when-down=refuse");
    RedisRl rl = context.getBean(RedisRl.class);
    CompletableFuture<?> waiter = CompletableFuture.runAsync(() -> rl.lock("job"));
    eventually(() -> field("job", "waiting").equals(1L));
    REDIS.configResetstat();
    context.close();
    assertTrue(REDIS.info("commandstats").toLowerCase(Locale.ROOT).contains("rl.cancel:calls=1"));
    assertInstanceOf(
        UnavailableException.class,
        assertThrows(CompletionException.class, waiter::join).getCause());
  }
}
