package redisrl;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.codec.ByteArrayCodec;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Knows which node has a key. */
interface Topology {
  CompletableFuture<Node> nodeOf(String key);

  CompletableFuture<List<Node>> primaries();

  /** Gives the node that a redirect names, or null if the client is not for a cluster. */
  @Nullable Node redirected(String address, String key);

  /** A node has failed, so another may have taken over. */
  void doubt();

  void close();

  static Topology of(Supplier<? extends AbstractRedisClient> clients, Background background) {
    if (clients.get() instanceof RedisClusterClient) {
      return new Cluster(() -> (RedisClusterClient) clients.get(), background);
    }
    return new Single(
        new Node(() -> ((RedisClient) clients.get()).connect(ByteArrayCodec.INSTANCE), background));
  }

  /** One server, or the primary of a Sentinel group, which each new connection looks up. */
  record Single(Node node) implements Topology {
    @Override
    public CompletableFuture<Node> nodeOf(String key) {
      return CompletableFuture.completedFuture(node);
    }

    @Override
    public CompletableFuture<List<Node>> primaries() {
      return CompletableFuture.completedFuture(List.of(node));
    }

    @Override
    public @Nullable Node redirected(String address, String key) {
      return null;
    }

    @Override
    public void doubt() {}

    @Override
    public void close() {
      node.closeLines(UnavailableException.closed());
    }
  }
}
