package redisrl.suite;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.google.gson.JsonParser;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandInterruptedException;
import io.lettuce.core.RedisURI;
import io.lettuce.core.SocketOptions;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import redisrl.CallOptions;
import redisrl.Held;
import redisrl.HeldLock;
import redisrl.LeaseLostException;
import redisrl.LimitReply;
import redisrl.LockOptions;
import redisrl.Outcome;
import redisrl.OutcomeUnknownException;
import redisrl.PageRequest;
import redisrl.RedisRl;
import redisrl.RefusedException;
import redisrl.RequestOptions;
import redisrl.Reservation;
import redisrl.Rule;
import redisrl.UnavailableException;
import redisrl.WhenDown;

/** The test program that tests/shared/README.md describes. */
public final class Program {
  private static final Duration HOUR = Duration.ofHours(1);

  private final AbstractRedisClient client;
  private final RedisRl rl;
  private final Map<Integer, Thread> threads = new ConcurrentHashMap<>();
  private final Map<Integer, CompletableFuture<Step>> endings = new ConcurrentHashMap<>();

  private static final class WorkFailure extends Exception {
    private static final long serialVersionUID = 1;
  }

  private Program(Step step) {
    RedisURI.Builder address =
        step.text("topology").equals("sentinel")
            ? RedisURI.Builder.sentinel("127.0.0.1", step.number("port"), "main")
            : RedisURI.Builder.redis("127.0.0.1", step.number("port"));
    if (step.has("user")) {
      address.withAuthentication(step.text("user"), step.text("password"));
    }
    address.withTimeout(step.span("timeout_ms"));
    SocketOptions sockets = SocketOptions.builder().connectTimeout(step.span("timeout_ms")).build();
    if (step.text("topology").equals("cluster")) {
      RedisClusterClient cluster = RedisClusterClient.create(address.build());
      cluster.setOptions(ClusterClientOptions.builder().socketOptions(sockets).build());
      client = cluster;
    } else {
      RedisClient single = RedisClient.create(address.build());
      single.setOptions(ClientOptions.builder().socketOptions(sockets).build());
      client = single;
    }
    RedisRl.Builder settings =
        RedisRl.builder(client, WhenDown.valueOf(step.text("when_down").toUpperCase(Locale.ROOT)));
    step.ifNumber("replicas", settings::replicas);
    step.ifNumber("replica_timeout_ms", ms -> settings.replicaTimeout(Duration.ofMillis(ms)));
    rl =
        settings
            .rememberRefusals(step.has("remember_refusals") && step.flag("remember_refusals"))
            .build();
  }

  /** Takes steps until the input ends. */
  public static void main(String[] arguments) throws IOException {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    Program program = null;
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Step step = new Step(JsonParser.parseString(line).getAsJsonObject());
      if (program == null) {
        program = new Program(step);
        step.report("ended", Map.of());
      } else {
        program.take(step);
      }
    }
    System.exit(0);
  }

  private void take(Step step) {
    switch (step.text("do")) {
      case "end" -> endingOf(step.number("of")).complete(step);
      case "cancel" -> requireNonNull(threads.get(step.number("of"))).interrupt();
      default -> {
        Thread thread = new Thread(() -> step.report("ended", outcomeOf(step)));
        threads.put(step.number("id"), thread);
        thread.start();
      }
    }
  }

  private CompletableFuture<Step> endingOf(int id) {
    return endings.computeIfAbsent(id, any -> new CompletableFuture<>());
  }

  private Map<String, ?> outcomeOf(Step step) {
    try {
      return Collections.singletonMap("value", run(step));
    } catch (Exception failure) {
      return Map.of("error", kindOf(failure), "text", failure + ": " + failure.getCause());
    }
  }

  private static String kindOf(Exception failure) {
    if (failure instanceof RedisCommandInterruptedException
        || failure instanceof InterruptedException) {
      return "cancelled";
    }
    Map<Class<?>, String> kinds =
        Map.of(
            RefusedException.class, "refused",
            UnavailableException.class, "unavailable",
            LeaseLostException.class, "lost",
            OutcomeUnknownException.class, "work",
            WorkFailure.class, "work");
    return kinds.getOrDefault(failure.getClass(), "other");
  }

  private @Nullable Object run(Step step) throws Exception {
    switch (step.text("do")) {
      case "limit" -> {
        CallOptions options = new CallOptions().waitUpTo(step.span("wait_ms"));
        step.ifNumber("priority", options::priority);
        LimitReply reply = rl.limit(ruleOf(step), options);
        return Map.of(
            "allowed",
            reply.allowed(),
            "remaining",
            reply.remaining(),
            "unchecked",
            reply.unchecked());
      }
      case "try_lock" -> {
        return Map.of(
            "held",
            rl.plain()
                .tryLock(step.text("key"), step.text("owner"), "1", lockOptions(step))
                .allowed());
      }
      case "once" -> {
        return once(step).text();
      }
      case "lock" -> {
        try (HeldLock lock = rl.lock(step.text("key"), lockOptions(step))) {
          work(step, lock, Map.of("fence", lock.fence()));
        }
      }
      case "page" -> {
        PageRequest page = new PageRequest(10, 0, HOUR, 10).lease(step.span("lease_ms"));
        rl.page(step.text("key"), page, held -> work(step, held, Map.of()));
      }
      case "reserve" -> {
        List<Rule> rules =
            step.fields().getAsJsonArray("rules").asList().stream()
                .map(
                    rule -> ruleOf(new Step(rule.getAsJsonObject())).waitUpTo(step.span("wait_ms")))
                .toList();
        try (Reservation reservation = rl.reserve(HOUR, rules)) {
          work(step, reservation, Map.of());
        }
      }
      case "close" -> {
        rl.close();
        client.shutdown();
      }
      default -> throw new IllegalArgumentException("no such step: " + step);
    }
    return null;
  }

  private Outcome once(Step step) throws Exception {
    RequestOptions options =
        new RequestOptions().lease(step.span("lease_ms")).waitUpTo(step.span("wait_ms"));
    options.takeover(!step.has("takeover") || step.flag("takeover"));
    if (step.has("note")) {
      options.note(step.text("note"));
    }
    return rl.once(
        step.text("key"),
        HOUR,
        options,
        claim -> work(step, claim, Map.of("status", claim.status().word())).getBytes(UTF_8));
  }

  private static Rule ruleOf(Step rule) {
    if (rule.has("lease_ms")) {
      return Rule.slots(rule.text("key"), 1, rule.span("lease_ms"));
    }
    Rule fixed = Rule.fixed(rule.text("key"), rule.number("limit"), rule.span("window_ms"));
    return rule.has("cost") ? fixed.cost(rule.number("cost")) : fixed;
  }

  private static LockOptions lockOptions(Step step) {
    LockOptions options =
        new LockOptions().lease(step.span("lease_ms")).waitUpTo(step.span("wait_ms"));
    step.ifNumber("permits", options::permits);
    step.ifNumber("cost", options::cost);
    step.ifNumber("priority", options::priority);
    return options;
  }

  private String work(Step step, Held held, Map<String, ?> details) throws Exception {
    held.onLost(() -> step.report("lost", Map.of()));
    step.report("started", details);
    Step ending = endingOf(step.number("id")).get();
    if (ending.has("costs") && held instanceof Reservation reservation) {
      ending
          .fields()
          .getAsJsonObject("costs")
          .asMap()
          .forEach((key, cost) -> reservation.report(key, cost.getAsLong()));
    }
    switch (ending.text("how")) {
      case "fail" -> throw new WorkFailure();
      case "unknown" -> throw new OutcomeUnknownException(new WorkFailure());
      case "check" -> held.check();
      default -> {}
    }
    return ending.has("result") ? ending.text("result") : "";
  }
}
