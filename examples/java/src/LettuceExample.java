import static io.lettuce.core.codec.StringCodec.UTF8;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.BaseRedisCommands;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.output.ArrayOutput;
import io.lettuce.core.output.CommandOutput;
import io.lettuce.core.output.IntegerOutput;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.util.List;
import java.util.UUID;

/** The five commands through Lettuce alone. Run it twice to see them refuse. */
public final class LettuceExample {
  private record Command(String text) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return text.getBytes(UTF_8);
    }

    @Override
    public String toString() {
      return text;
    }
  }

  private final BaseRedisCommands<String, String> redis;

  private LettuceExample(BaseRedisCommands<String, String> redis) {
    this.redis = redis;
  }

  public static void main(String[] args) {
    String url = System.getenv().getOrDefault("REDIS_URL", "redis://127.0.0.1:6379");
    if ("1".equals(System.getenv("REDIS_CLUSTER"))) {
      try (RedisClusterClient client = RedisClusterClient.create(url)) {
        run(client.connect().sync(), client.connect().sync());
      }
    } else {
      try (RedisClient client = RedisClient.create(url)) {
        run(client.connect().sync(), client.connect().sync());
      }
    }
  }

  /** Threads share a Lettuce connection, so a call with WAIT needs another one to itself. */
  private static void run(
      BaseRedisCommands<String, String> shared, BaseRedisCommands<String, String> forWaiting) {
    LettuceExample example = new LettuceExample(shared);
    example.limit("RL.FIXED", "rate:fixed:ann");
    example.limit("RL.SLIDE", "rate:slide:ann");
    example.export();
    example.pay();
    new LettuceExample(forWaiting).lock();
  }

  /** Marking the key sends the call straight to its node in a cluster. */
  private <T> T call(
      CommandOutput<String, String, T> output, String command, String key, Object... words) {
    CommandArgs<String, String> arguments = new CommandArgs<>(UTF8).addKey(key);
    for (Object word : words) {
      arguments.addValue(word.toString());
    }
    return redis.dispatch(new Command(command), output, arguments);
  }

  private List<Object> decide(String command, String key, Object... words) {
    return call(new ArrayOutput<>(UTF8), command, key, words);
  }

  private boolean finish(String command, String key, Object... words) {
    return isYes(call(new IntegerOutput<>(UTF8), command, key, words));
  }

  private static boolean isYes(Object value) {
    return value.equals(1L);
  }

  /** Each attempt makes up its owner before the call, so a resent call has no second effect. */
  private static String newName() {
    return UUID.randomUUID().toString();
  }

  private void limit(String command, String key) {
    List<Object> reply = decide(command, key, 1, "1m");
    if (isYes(reply.get(0))) {
      System.out.println(command + " allowed, " + reply.get(2) + " left");
    } else {
      System.out.println(command + " refused for " + reply.get(3) + " ms");
    }
  }

  private void export() {
    String owner = newName();
    List<Object> reply =
        decide("RL.PAGE", "export:ann", 100, 0, "1h", "MAXLIMIT", 500, "OWNER", owner);
    System.out.println("RL.PAGE " + reply.get(1));
    if (isYes(reply.get(0))) {
      // Fetch the rows here. If that fails, send RL.RELEASE instead.
      finish("RL.COMMIT", "export:ann", owner);
    }
  }

  private void pay() {
    String owner = newName();
    List<Object> reply =
        decide("RL.IDEM", "pay:42", "1d", "FINGERPRINT", "9.99 EUR", "OWNER", owner);
    Object result = reply.get(4);
    if (isYes(reply.get(0))) {
      // Take the payment here. If that fails, send RL.RELEASE instead.
      result = "charged";
      if (!finish("RL.COMMIT", "pay:42", owner, "RESULT", result)) {
        throw new IllegalStateException("the lease ran out, and another worker took over");
      }
    }
    System.out.println("RL.IDEM " + reply.get(1) + " " + result);
  }

  private void lock() {
    String owner = newName();
    String hold = newName();
    List<Object> reply = decide("RL.LOCK", "job:report", owner, "30s", "ID", hold, "WAIT", "2s");
    if (isYes(reply.get(0))) {
      try {
        System.out.println("RL.LOCK held, with fence " + reply.get(1));
      } finally {
        finish("RL.RELEASE", "job:report", owner, "ID", hold);
      }
    }
  }
}
