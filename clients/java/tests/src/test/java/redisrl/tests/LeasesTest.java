package redisrl.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.lettuce.core.RedisCommandInterruptedException;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;
import redisrl.HeldLock;
import redisrl.LockOptions;
import redisrl.Outcome;
import redisrl.PageRequest;
import redisrl.RedisRl;
import redisrl.RefusedException;
import redisrl.RequestOptions;
import redisrl.Rule;
import redisrl.UnavailableException;
import redisrl.WhenDown;

class LeasesTest extends OnRedis {
  private static final LockOptions AT_ONCE = new LockOptions().waitUpTo(Duration.ZERO);

  @Test
  void aThreadThatHasHandedItsLockOnIsAnotherOwner() {
    HeldLock handedOn = RL.lock("job");
    assertThrows(RefusedException.class, () -> RL.lock("job", AT_ONCE));
    CompletableFuture.runAsync(handedOn::close).join();
    assertEquals(0, REDIS.exists("job"));
  }

  @Test
  void anInterruptedThreadReleasesButStartsNothing() {
    HeldLock lock = RL.lock("job");
    Thread.currentThread().interrupt();
    lock.close();
    assertThrows(
        RedisCommandInterruptedException.class, () -> RL.limit(Rule.fixed("limit", 1, HOUR)));
    assertThrows(RedisCommandInterruptedException.class, () -> RL.lock("other"));
    assertTrue(Thread.interrupted());
    assertEquals(0, REDIS.dbsize());
  }

  @Test
  void onlyNamedFailuresFreeAClaim() {
    RequestOptions options =
        new RequestOptions().releaseOn(List.of(IllegalArgumentException.class));
    Map<Exception, Long> keysLeft =
        Map.of(
            new IOException("reset"), 1L,
            new InterruptedException(), 1L,
            new NumberFormatException(), 0L);
    keysLeft.forEach(
        (failure, expected) -> {
          String key = failure.getClass().getName();
          assertSame(
              failure,
              assertThrows(
                  Exception.class,
                  () ->
                      RL.once(
                          key,
                          HOUR,
                          options,
                          claim -> {
                            throw failure;
                          })));
          assertEquals(expected, REDIS.exists(key), key);
        });
  }

  @Test
  void aResultThatIsTooLargeIsReturnedButLeftOut() {
    byte[] large = new byte[(8 << 20) + 1];
    assertEquals(
        new Outcome(large, false, true),
        RL.once("pay", HOUR, new RequestOptions(), claim -> large));
    assertEquals(
        new Outcome(null, true, true), RL.once("pay", HOUR, new RequestOptions(), claim -> large));
  }

  @Test
  void aShortPageCountsItsRowsAndAnEndedWindowIsNoLoss() throws InterruptedException {
    RL.page(
        "export",
        new PageRequest(10, 0, HOUR, 10),
        page -> {
          page.served(4);
          return null;
        });
    assertEquals(4L, field("export", "next_offset"));
    boolean wasLost =
        RL.page(
            "brief",
            new PageRequest(10, 0, Duration.ofMillis(50), 10),
            page -> {
              eventually(() -> REDIS.exists("brief") == 0);
              return page.isLost();
            });
    assertFalse(wasLost);
  }

  @Test
  void closingEndsWaitsTellsHoldersAndRefusesNewCalls() throws Exception {
    RedisRl rl = RedisRl.builder(CLIENT, WhenDown.ALLOW).build();
    CountDownLatch told = new CountDownLatch(1);
    rl.lock("job").onLost(told::countDown);
    CompletableFuture<?> waiter =
        CompletableFuture.runAsync(() -> rl.lock("job", new LockOptions().waitUpTo(HOUR)));
    eventually(() -> field("job", "waiting").equals(1L));
    rl.close();
    assertEquals(0L, field("job", "waiting"));
    assertInstanceOf(
        UnavailableException.class,
        assertThrows(CompletionException.class, waiter::join).getCause());
    assertThrows(UnavailableException.class, () -> rl.limit(Rule.fixed("limit", 1, HOUR)));
    told.await();
  }
}
