package redisrl;

import io.lettuce.core.RedisException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import redisrl.Node.Lane;
import redisrl.UnavailableException.Reason;

/** Takes a call to its key's node once, and has replicas confirm it. */
final class Transport {
  /** A reply may come so much later than it is due before the library tries another connection. */
  static final Duration REPLY_GRACE = Duration.ofSeconds(2);

  private static final int MOST_REDIRECTS = 5;
  private static final int MOST_CONFIRMING_CALLS = 64;
  private static final int MOST_QUEUED_GRANTS = 1_000;
  private static final Pattern REDIRECT = Pattern.compile("(MOVED|ASK) \\d+ (\\S*:\\d+)");

  private final Topology topology;
  private final Background background;
  private final int replicas;
  private final Duration replicaTimeout;
  // A call that replicas confirm takes a connection, so a burst must not start them all at once.
  private final Gate confirmingGrants;
  private final Gate confirmingCommits;

  Transport(Topology topology, Background background, int replicas, Duration replicaTimeout) {
    this.topology = topology;
    this.background = background;
    this.replicas = replicas;
    this.replicaTimeout = replicaTimeout;
    confirmingGrants = new Gate(background, MOST_CONFIRMING_CALLS, MOST_QUEUED_GRANTS);
    confirmingCommits = new Gate(background, MOST_CONFIRMING_CALLS, Integer.MAX_VALUE);
  }

  boolean needsReplicas(Call call) {
    return call.isDurable && replicas > 0;
  }

  Reply call(Call call) {
    return Background.await(begin(call, new CompletableFuture<>()));
  }

  /**
   * Starts a call from a thread that may block. Completing {@code abandoned} ends a blocked call.
   */
  CompletableFuture<Reply> begin(Call call, CompletableFuture<?> abandoned) {
    if (Thread.currentThread().isInterrupted()) {
      throw Failures.interrupted(new InterruptedException());
    }
    return start(call, abandoned);
  }

  CompletableFuture<Reply> start(Call call) {
    return start(call, new CompletableFuture<>());
  }

  private CompletableFuture<Reply> start(Call call, CompletableFuture<?> abandoned) {
    if (!needsReplicas(call) || !call.blocksFor.isZero()) {
      return route(call, abandoned);
    }
    return (call.isUpkeep ? confirmingCommits : confirmingGrants)
        .through(() -> route(call, abandoned));
  }

  private CompletableFuture<Reply> route(Call call, CompletableFuture<?> abandoned) {
    if (call.isUpkeep ? background.isClosed() : background.isClosing()) {
      return CompletableFuture.failedFuture(UnavailableException.closed());
    }
    return topology
        .nodeOf(call.key())
        .thenCompose(node -> new Trip(call, abandoned).follow(node, false))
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

  Reply callAt(Node node, Call call) {
    return Background.await(new Trip(call, new CompletableFuture<>()).to(node, false));
  }

  /** The way of one call, over any redirects. */
  private final class Trip {
    private final Call call;
    private final CompletableFuture<?> abandoned;
    private int redirects;

    Trip(Call call, CompletableFuture<?> abandoned) {
      this.call = call;
      this.abandoned = abandoned;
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
      if (needsReplicas(call) || !call.blocksFor.isZero()) {
        return node.borrow().thenCompose(line -> alone(node, line, isAsking));
      }
      if (isAsking) {
        // Only the timer's thread writes to this connection, so nothing gets between ASKING and its
        // call.
        return node.shared(Lane.REDIRECTED)
            .thenComposeAsync(
                line -> send(line, true), task -> background.after(Duration.ZERO, task));
      }
      return node.shared(call.isUpkeep ? Lane.UPKEEP : Lane.CALLS)
          .thenCompose(line -> line.send(call));
    }

    private CompletableFuture<Reply> send(Line line, boolean isAsking) {
      if (!isAsking) {
        return line.send(call);
      }
      // A denied ASKING must be reported as that, and not as the redirects that follow from it.
      CompletableFuture<Reply> asking = line.send(new Call("ASKING"));
      CompletableFuture<Reply> reply = line.send(call);
      return asking.thenCompose(accepted -> reply);
    }

    private CompletableFuture<Reply> alone(Node node, Line line, boolean isAsking) {
      AtomicBoolean isInUse = new AtomicBoolean(true);
      abandoned.thenRun(
          () -> {
            if (isInUse.getAndSet(false)) {
              line.close(UnavailableException.closed());
            }
          });
      return send(line, isAsking)
          .thenCompose(reply -> confirmed(line, reply))
          .whenComplete(
              (reply, failure) -> {
                if (isInUse.getAndSet(false)) {
                  node.giveBack(line);
                }
              });
    }

    private CompletableFuture<Reply> confirmed(Line line, Reply reply) {
      if (!needsReplicas(call) || !(reply.isAllowed() || reply.number() == 1)) {
        return CompletableFuture.completedFuture(reply);
      }
      // Redis reads 0 as no limit.
      Call wait = new Call("WAIT", replicas, Math.max(replicaTimeout.toMillis(), 1));
      wait.blocksFor = replicaTimeout;
      return line.send(wait)
          .handle(
              (count, failure) -> {
                if (failure == null && count.number() >= replicas) {
                  return reply;
                }
                String shortfall =
                    "too few replicas confirmed "
                        + call.command
                        + " on "
                        + Names.quoted(call.key());
                if (!call.isUpkeep) {
                  throw new UnavailableException(Reason.NOT_REPLICATED, shortfall, failure);
                }
                if (failure != null
                    && Failures.unwrapped(failure) instanceof UnavailableException outage
                    && outage.isOutage()) {
                  // The primary may have died with the commit, so it is sent again.
                  throw outage;
                }
                // The work is done, so its commit stands.
                Background.LOG.log(Level.WARNING, shortfall, failure);
                return reply;
              });
    }
  }
}
