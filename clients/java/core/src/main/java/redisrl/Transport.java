package redisrl;

import io.lettuce.core.RedisException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import redisrl.Node.Lane;

/** Takes a call to its key's node once. */
final class Transport {
  /** A reply may come so much later than it is due before the library tries another connection. */
  static final Duration REPLY_GRACE = Duration.ofSeconds(2);

  private static final int MOST_REDIRECTS = 5;
  private static final Pattern REDIRECT = Pattern.compile("(MOVED|ASK) \\d+ (\\S*:\\d+)");

  final Replicas replicas;
  private final Topology topology;
  private final Background background;

  Transport(
      Topology topology,
      Background background,
      @Nullable Integer replicas,
      Duration replicaTimeout) {
    this.topology = topology;
    this.background = background;
    this.replicas = new Replicas(topology, this::route, background, replicas, replicaTimeout);
  }

  Reply call(WireCommand call) {
    return Background.await(begin(call));
  }

  /** Starts a call from a thread that may block. */
  CompletableFuture<Reply> begin(WireCommand call) {
    if (Thread.currentThread().isInterrupted()) {
      throw Failures.interrupted(new InterruptedException());
    }
    return start(call);
  }

  CompletableFuture<Reply> start(WireCommand call) {
    CompletableFuture<Reply> reply = route(call);
    return call.isCommit() ? reply.thenCompose(own -> replicas.confirmCommit(call, own)) : reply;
  }

  /** Once this is done, upkeep for the key arrives in the order in which it is started. */
  CompletableFuture<?> connectForUpkeep(String key) {
    return topology.nodeOf(key).thenCompose(node -> node.shared(Lane.UPKEEP));
  }

  private CompletableFuture<Reply> route(WireCommand call) {
    if (call.isUpkeep ? background.isClosed() : background.isClosing()) {
      return CompletableFuture.failedFuture(UnavailableException.closed());
    }
    return topology
        .nodeOf(call.key())
        .thenCompose(node -> new Trip(call).follow(node, false))
        .whenComplete(
            (reply, failure) -> {
              if (failure != null && Failures.unwrapped(failure) instanceof UnavailableException) {
                topology.doubt();
              }
            });
  }

  List<Node> primaries() {
    return Background.await(topology.primaries());
  }

  Reply callAt(Node node, WireCommand call) {
    return Background.await(new Trip(call).to(node, false));
  }

  /** The way of one call, over any redirects. */
  private final class Trip {
    private final WireCommand call;
    private int redirects;

    Trip(WireCommand call) {
      this.call = call;
    }

    CompletableFuture<Reply> follow(Node node, boolean isAsking) {
      return to(node, isAsking).exceptionallyCompose(this::redirect);
    }

    private CompletableFuture<Reply> redirect(Throwable failure) {
      Matcher redirect = REDIRECT.matcher(String.valueOf(Failures.unwrapped(failure).getMessage()));
      if (!redirect.matches() || ++redirects > MOST_REDIRECTS) {
        return CompletableFuture.failedFuture(failure);
      }
      Node next = topology.redirected(redirect.group(2), call.key());
      if (next == null) {
        throw new RedisException(
            "the server is part of a cluster, which needs a RedisClusterClient");
      }
      boolean isAsking = redirect.group(1).equals("ASK");
      if (!isAsking) {
        topology.doubt();
      }
      return follow(next, isAsking);
    }

    CompletableFuture<Reply> to(Node node, boolean isAsking) {
      if (call.isUpkeep) {
        return exchange(node, isAsking);
      }
      return node.admit().thenCompose(admitted -> exchange(node, isAsking));
    }

    private CompletableFuture<Reply> exchange(Node node, boolean isAsking) {
      if (call.follower != null || !call.blocksFor.isZero()) {
        return node.borrow().thenCompose(connection -> alone(node, connection, isAsking));
      }
      if (isAsking) {
        // Only the timer's thread writes to this connection, so nothing gets between ASKING and its
        // call.
        return node.shared(Lane.REDIRECTED)
            .thenComposeAsync(
                connection -> send(connection, true),
                task -> background.after(Duration.ZERO, task));
      }
      return node.shared(call.isUpkeep ? Lane.UPKEEP : Lane.CALLS)
          .thenCompose(connection -> connection.send(call));
    }

    private CompletableFuture<Reply> send(Connection connection, boolean isAsking) {
      if (!isAsking) {
        return connection.send(call);
      }
      // A denied ASKING must be reported as that, and not as the redirects that follow from it.
      CompletableFuture<Reply> asking = connection.send(new WireCommand("ASKING"));
      CompletableFuture<Reply> reply = connection.send(call);
      return asking.thenCompose(accepted -> reply);
    }

    private CompletableFuture<Reply> alone(Node node, Connection connection, boolean isAsking) {
      CompletableFuture<Reply> reply = send(connection, isAsking);
      if (call.follower != null) {
        reply =
            reply.thenCombine(
                connection.send(call.follower.get()),
                (first, second) -> new Reply(Arrays.asList(first.value(), second.value())));
      }
      return reply.whenComplete((value, failure) -> node.giveBack(connection));
    }
  }
}
