import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.RedisClusterClient;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.util.JedisURIHelper;

/** The five commands through Jedis alone. Run it twice to see them refuse. */
public final class JedisExample {
  // A reply to a call with WAIT comes late, so this must be above the longest wait.
  private static final int SOCKET_TIMEOUT_MS = 5_000;

  private final UnifiedJedis redis;

  private JedisExample(UnifiedJedis redis) {
    this.redis = redis;
  }

  public static void main(String[] args) {
    try (UnifiedJedis redis = connect()) {
      JedisExample example = new JedisExample(redis);
      example.limit("RL.FIXED", "rate:fixed:ann");
      example.limit("RL.SLIDE", "rate:slide:ann");
      example.export();
      example.pay();
      example.lock();
    }
  }

  private static UnifiedJedis connect() {
    URI url = URI.create(System.getenv().getOrDefault("REDIS_URL", "redis://127.0.0.1:6379"));
    var address = JedisURIHelper.getHostAndPort(url);
    var config =
        DefaultJedisClientConfig.builder(url).socketTimeoutMillis(SOCKET_TIMEOUT_MS).build();
    return "1".equals(System.getenv("REDIS_CLUSTER"))
        ? RedisClusterClient.builder().nodes(Set.of(address)).clientConfig(config).build()
        : RedisClient.builder().hostAndPort(address).clientConfig(config).build();
  }

  /** Marking the key sends the call straight to its node in a cluster. */
  private Object call(String command, String key, Object... words) {
    return redis.executeCommand(
        new CommandArguments(() -> command.getBytes(UTF_8)).key(key).addObjects(words));
  }

  private List<?> decide(String command, String key, Object... words) {
    return (List<?>) call(command, key, words);
  }

  private static boolean isYes(Object value) {
    return value.equals(1L);
  }

  private static String text(Object value) {
    return value == null ? "" : new String((byte[]) value, UTF_8);
  }

  /** Each attempt makes up its owner before the call, so a resent call has no second effect. */
  private static String newName() {
    return UUID.randomUUID().toString();
  }

  private void limit(String command, String key) {
    List<?> reply = decide(command, key, 1, "1m");
    if (isYes(reply.get(0))) {
      System.out.println(command + " allowed, " + reply.get(2) + " left");
    } else {
      System.out.println(command + " refused for " + reply.get(3) + " ms");
    }
  }

  private void export() {
    String owner = newName();
    List<?> reply = decide("RL.PAGE", "export:ann", 100, 0, "1h", "MAXLIMIT", 500, "OWNER", owner);
    System.out.println("RL.PAGE " + text(reply.get(1)));
    if (isYes(reply.get(0))) {
      // Fetch the rows here. If that fails, send RL.RELEASE instead.
      call("RL.COMMIT", "export:ann", owner);
    }
  }

  private void pay() {
    String owner = newName();
    List<?> reply = decide("RL.IDEM", "pay:42", "1d", "FINGERPRINT", "9.99 EUR", "OWNER", owner);
    String result = text(reply.get(4));
    if (isYes(reply.get(0))) {
      // Take the payment here. If that fails, send RL.RELEASE instead.
      result = "charged";
      if (!isYes(call("RL.COMMIT", "pay:42", owner, "RESULT", result))) {
        throw new IllegalStateException("the lease ran out, and another worker took over");
      }
    }
    System.out.println("RL.IDEM " + text(reply.get(1)) + " " + result);
  }

  /** Jedis lends each call a connection from its pool, so the wait holds up no other call. */
  private void lock() {
    String owner = newName();
    String hold = newName();
    List<?> reply = decide("RL.LOCK", "job:report", owner, "30s", "ID", hold, "WAIT", "2s");
    if (isYes(reply.get(0))) {
      try {
        System.out.println("RL.LOCK held, with fence " + reply.get(1));
      } finally {
        call("RL.RELEASE", "job:report", owner, "ID", hold);
      }
    }
  }
}
