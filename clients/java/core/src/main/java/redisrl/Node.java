package redisrl;

import static java.util.Objects.requireNonNull;

import io.lettuce.core.api.StatefulRedisConnection;
import io.netty.util.Timeout;
import java.time.Duration;
import java.util.Deque;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redisrl.UnavailableException.Reason;

/** The connections to one server, and whether it can be reached. */
final class Node {
  /** Calls of one kind share a connection. */
  enum Lane {
    CALLS,
    UPKEEP,
    REDIRECTED
  }

  private static final int MOST_SPARE_CONNECTIONS = 64;

  /** A new process needs a few seconds to load Lettuce, whatever the timeout of a call is. */
  static final Duration CONNECTING_PATIENCE = Duration.ofSeconds(5);

  /** A node that hangs keeps the call that tries it for no longer. */
  private static final Duration PROBE_PATIENCE = Duration.ofMillis(200);

  /** After so long without a try, a failure says nothing about the present. */
  private static final Duration SILENCE_MEMORY = Duration.ofSeconds(5);

  private record Silence(UnavailableException failure, long forgottenAtNs) {}

  final Replicas.Memory replicas = new Replicas.Memory();
  final Duration timeout;

  private final Supplier<StatefulRedisConnection<byte[], byte[]>> connect;
  private final Background background;
  private final Map<Lane, CompletableFuture<Connection>> shared = new ConcurrentHashMap<>();
  private final Deque<Connection> spare = new ConcurrentLinkedDeque<>();
  private final Set<Connection> open = ConcurrentHashMap.newKeySet();
  private final AtomicBoolean isBeingProbed = new AtomicBoolean();
  private volatile long repliedAtNs = System.nanoTime();
  private volatile @Nullable Silence silence;

  Node(
      Supplier<StatefulRedisConnection<byte[], byte[]>> connect,
      Background background,
      Duration timeout) {
    this.timeout = timeout;
    this.connect = connect;
    this.background = background;
  }

  CompletableFuture<Connection> shared(Lane lane) {
    CompletableFuture<Connection> known = shared.get(lane);
    if (known != null && isUsable(known)) {
      return known;
    }
    return requireNonNull(
        shared.compute(
            lane,
            (same, connection) ->
                connection != null && isUsable(connection) ? connection : newConnection()));
  }

  private static boolean isUsable(CompletableFuture<Connection> connection) {
    return !connection.isDone()
        || (!connection.isCompletedExceptionally() && connection.join().isOpen());
  }

  CompletableFuture<Connection> borrow() {
    Connection connection = spare.poll();
    return connection != null && connection.isOpen()
        ? CompletableFuture.completedFuture(connection)
        : newConnection();
  }

  void giveBack(Connection connection) {
    if (connection.isOpen() && spare.size() < MOST_SPARE_CONNECTIONS) {
      spare.push(connection);
    } else {
      connection.close(UnavailableException.closed());
    }
  }

  /**
   * Lets a new call go on, unless the node is known to be silent. Then one call at a time tries it.
   */
  CompletableFuture<?> admit() {
    Silence known = silence;
    if (known == null || (Durations.hasPassed(known.forgottenAtNs()) && !isBeingProbed.get())) {
      return CompletableFuture.completedFuture(true);
    }
    // Opening a connection has a handshake, and so is the probe.
    CompletableFuture<Connection> probe = shared(Lane.CALLS);
    if (probe.isDone()) {
      return probe;
    }
    if (!isBeingProbed.compareAndSet(false, true)) {
      return CompletableFuture.failedFuture(known.failure());
    }
    probe.whenComplete((connection, failure) -> isBeingProbed.set(false));
    CompletableFuture<Connection> brief = probe.copy();
    background.after(PROBE_PATIENCE, () -> brief.completeExceptionally(known.failure()));
    return brief;
  }

  private CompletableFuture<Connection> newConnection() {
    CompletableFuture<Connection> opening = new CompletableFuture<>();
    Timeout overdue =
        background.after(
            CONNECTING_PATIENCE,
            () ->
                fail(
                    opening,
                    new UnavailableException(
                        Reason.UNREACHABLE, "Redis did not answer in time", null)));
    background.run(
        () -> {
          try {
            Connection connection = new Connection(connect.get(), this, background);
            open.add(connection);
            connection.closeWhenBroken();
            noteReply(System.nanoTime());
            if (background.isClosed() || !opening.complete(connection)) {
              connection.close(UnavailableException.closed());
              opening.completeExceptionally(UnavailableException.closed());
            }
          } catch (Exception failure) {
            // Lettuce also throws checked exceptions that it does not declare.
            fail(opening, Failures.ofConnecting(failure));
          } finally {
            overdue.cancel();
          }
        });
    return opening;
  }

  private void fail(CompletableFuture<Connection> opening, RuntimeException failure) {
    if (opening.isDone()) {
      return;
    }
    if (failure instanceof UnavailableException outage) {
      noteSilence(outage);
    } else {
      // A denial must reach every caller, and never pass as the outage before it.
      silence = null;
    }
    opening.completeExceptionally(failure);
  }

  void noteReply(long atNs) {
    repliedAtNs = atNs;
    silence = null;
  }

  boolean hasRepliedSince(long momentNs) {
    return repliedAtNs - momentNs > 0;
  }

  void noteSilence(UnavailableException cause) {
    UnavailableException notSent =
        new UnavailableException(Reason.UNREACHABLE, cause.getMessage(), cause.getCause());
    silence = new Silence(notSent, Durations.deadlineNs(SILENCE_MEMORY));
  }

  void forget(Connection connection) {
    open.remove(connection);
    spare.remove(connection);
  }

  void closeConnections(UnavailableException reason) {
    open.forEach(connection -> connection.close(reason));
  }
}
