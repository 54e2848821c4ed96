package orders;

import jakarta.servlet.http.HttpServletRequest;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.http.converter.HttpMessageNotReadableException;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.method.annotation.MethodArgumentTypeMismatchException;
import org.springframework.web.server.ResponseStatusException;
import redisrl.HeldLock;
import redisrl.LockOptions;
import redisrl.PageRequest;
import redisrl.RedisRl;
import redisrl.Reservation;
import redisrl.Rule;
import redisrl.servlet.IdempotencyFilter;

/** The routes. The library turns its refusals and outages into responses. */
@RestController
class Orders {
  private static final long LARGEST_NUMBER = 1_000_000_000;

  record Order(int id, String user, long cents) {}

  record Payment(long cents) {}

  record Chat(long maxTokens, double seconds) {}

  private final RedisRl rl;

  // These stand in for a database.
  private final List<Order> orders = new CopyOnWriteArrayList<>();
  private final AtomicLong reportFence = new AtomicLong();

  Orders(RedisRl rl) {
    this.rl = rl;
  }

  /** This only requires the header. The filter does the rest. */
  @PostMapping("/orders")
  @ResponseStatus(HttpStatus.CREATED)
  synchronized Order pay(@RequestBody Payment payment, HttpServletRequest request) {
    require(IdempotencyFilter.claimOf(request).isPresent(), "Idempotency-Key is required");
    require(payment.cents() >= 1, "cents must be a whole number above 0");
    Order order = new Order(orders.size() + 1, Application.caller(request), payment.cents());
    orders.add(order);
    return order;
  }

  @GetMapping("/export")
  List<Order> export(
      @RequestParam(defaultValue = "100") long limit,
      @RequestParam(defaultValue = "0") long offset,
      HttpServletRequest request) {
    require(
        limit >= 1 && offset >= 0 && Math.max(limit, offset) <= LARGEST_NUMBER,
        "limit must be from 1, and offset from 0, to 1000000000");
    String user = Application.caller(request);
    return rl.page(
        "export:" + user,
        new PageRequest(limit, offset, Duration.ofHours(1), 500),
        page ->
            orders.stream()
                .filter(order -> order.user().equals(user))
                .skip(offset)
                .limit(limit)
                .toList());
  }

  @PostMapping("/report")
  Map<String, Long> report() throws InterruptedException {
    try (HeldLock lock = rl.lock("job:report", new LockOptions().waitUpTo(Duration.ZERO))) {
      long totalCents = orders.stream().mapToLong(Order::cents).sum();
      Thread.sleep(2_000);
      // In SQL: UPDATE report SET ... WHERE fence <= :fence
      if (reportFence.accumulateAndGet(lock.fence(), Math::max) != lock.fence()) {
        throw new ResponseStatusException(
            HttpStatus.CONFLICT, "a later run has written the report");
      }
      return Map.of("total_cents", totalCents);
    }
  }

  @PostMapping("/chat")
  Map<String, Long> chat(@RequestBody Chat chat, HttpServletRequest request)
      throws InterruptedException {
    require(
        chat.maxTokens() >= 1 && chat.maxTokens() <= LARGEST_NUMBER,
        "max_tokens must be from 1 to 1000000000");
    require(chat.seconds() >= 0 && chat.seconds() <= 60, "seconds must be from 0 to 60");
    // The braces keep both keys on one node of a cluster.
    String tag = "{chat:" + Application.caller(request) + "}";
    Rule running = Rule.slots(tag + ":running", 2, Duration.ofSeconds(30));
    Rule tokens = Rule.slide(tag + ":tokens", 1_000, Duration.ofMinutes(1)).cost(chat.maxTokens());
    try (Reservation reservation = rl.reserve(Duration.ofMinutes(10), List.of(running, tokens))) {
      Thread.sleep(Math.round(chat.seconds() * 1_000));
      reservation.report(tokens.key(), chat.maxTokens() / 2);
      return Map.of("tokens", chat.maxTokens() / 2);
    }
  }

  private static void require(boolean isValid, String demand) {
    if (!isValid) {
      throw new IllegalArgumentException(demand);
    }
  }

  @ExceptionHandler({
    IllegalArgumentException.class,
    HttpMessageNotReadableException.class,
    MethodArgumentTypeMismatchException.class
  })
  ResponseEntity<Map<String, String>> invalid(Exception failure) {
    return ResponseEntity.status(422).body(Map.of("detail", String.valueOf(failure.getMessage())));
  }
}
