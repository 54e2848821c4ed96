package redisrl;

import static java.util.Objects.requireNonNull;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import redisrl.UnavailableException.Reason;

/** Has replicas confirm a grant or a commit. */
final class Replicas {
  private static final Duration COUNT_REMEMBERED_FOR = Duration.ofSeconds(2);
  private static final int MOST_AT_ONCE = 64;

  /** What is known of one node's replicas. */
  static final class Memory {
    private volatile @Nullable CompletableFuture<Integer> needed;
    private volatile long knownUntilNs;
    private volatile long fellShortAtNs = System.nanoTime();
  }

  private final Topology topology;
  private final Function<WireCommand, CompletableFuture<Reply>> send;
  private final @Nullable Integer wanted;
  private final Duration timeout;

  /** Each confirmation takes a connection, so a burst must not start them all at once. */
  private final Gate gate;

  Replicas(
      Topology topology,
      Function<WireCommand, CompletableFuture<Reply>> send,
      Background background,
      @Nullable Integer wanted,
      Duration timeout) {
    this.topology = topology;
    this.send = send;
    this.wanted = wanted;
    this.timeout = timeout;
    gate = new Gate(background, MOST_AT_ONCE);
  }

  /** Without a setting, one replica confirms what is exclusive, if the node has any. */
  CompletableFuture<Integer> neededFor(WireCommand call) {
    if (call.repeat == null || wanted != null || !call.isExclusive) {
      return CompletableFuture.completedFuture(call.repeat == null || wanted == null ? 0 : wanted);
    }
    return topology.nodeOf(call.key()).thenCompose(node -> recallOrAsk(node.replicas, call));
  }

  private CompletableFuture<Integer> recallOrAsk(Memory memory, WireCommand call) {
    CompletableFuture<Integer> known = memory.needed;
    // A commit is sent in any outage, so an earlier answer serves it, and no other call's question
    // does.
    if (known != null
        && !known.isCompletedExceptionally()
        && (call.isCommit() ? known.isDone() : !Durations.hasPassed(memory.knownUntilNs))) {
      return known;
    }
    WireCommand question = new WireCommand("RL.REPLICAS", call.key());
    question.isUpkeep = call.isCommit();
    memory.knownUntilNs = Durations.deadlineNs(COUNT_REMEMBERED_FOR);
    CompletableFuture<Integer> asked =
        send.apply(question).thenApply(count -> count.number() > 0 ? 1 : 0);
    memory.needed = asked;
    return asked;
  }

  /** After a wait, {@code needed} is null, since the node may have changed meanwhile. */
  CompletableFuture<?> confirmGrant(WireCommand call, @Nullable Integer needed) {
    return (needed == null ? neededFor(call) : CompletableFuture.completedFuture(needed))
        .thenCompose(count -> confirm(call, count))
        .exceptionally(
            wrapped -> {
              Throwable failure = Failures.unwrapped(wrapped);
              throw new UnavailableException(
                  Reason.NOT_REPLICATED,
                  "no replica confirmed the grant: " + failure.getMessage(),
                  failure);
            });
  }

  /**
   * Gives the commit's reply. It fails only in an outage, since a failover may have lost the
   * commit.
   */
  CompletableFuture<Reply> confirmCommit(WireCommand call, Reply reply) {
    if (reply.number() != 1) {
      return CompletableFuture.completedFuture(reply);
    }
    return neededFor(call)
        .thenCompose(count -> confirm(call, count))
        .handle(
            (confirmed, failure) -> {
              if (failure == null) {
                return reply;
              }
              if (Failures.unwrapped(failure) instanceof UnavailableException outage
                  && outage.isOutage()) {
                throw outage;
              }
              // The work is done, so its commit stands.
              Background.LOG.log(
                  Level.WARNING,
                  "a failover could lose the commit of " + Names.quoted(call.key()),
                  failure);
              return reply;
            });
  }

  /**
   * Sends the call's repeat, and then Redis's WAIT on the same connection, which covers the call
   * too.
   */
  private CompletableFuture<Reply> confirm(WireCommand call, int needed) {
    if (needed == 0) {
      return CompletableFuture.completedFuture(new Reply(null));
    }
    WireCommand repeat = requireNonNull(call.repeat);
    long queuedAtNs = System.nanoTime();
    return topology
        .nodeOf(call.key())
        .thenCompose(
            node -> {
              Memory memory = node.replicas;
              // Those who queued behind a replica that has fallen silent must not each wait for it
              // in turn.
              repeat.follower =
                  () ->
                      waitFor(
                          needed, memory.fellShortAtNs - queuedAtNs > 0 ? Duration.ZERO : timeout);
              return gate.through(
                      () ->
                          send.apply(repeat).thenApply(replies -> checked(replies, needed, memory)))
                  .whenComplete(
                      (replies, failure) -> {
                        if (failure != null) {
                          memory.knownUntilNs = System.nanoTime();
                        }
                      });
            });
  }

  private static WireCommand waitFor(int needed, Duration longest) {
    // Redis reads 0 as no limit.
    WireCommand wait = new WireCommand("WAIT", needed, Math.max(longest.toMillis(), 1));
    wait.blocksFor = longest;
    return wait;
  }

  private static Reply checked(Reply replies, int needed, Memory memory) {
    if (replies.at(0).number() == 0) {
      throw new UnavailableException(
          Reason.NOT_REPLICATED, "the node that has the key now does not know of the call", null);
    }
    long confirmed = replies.at(1).number();
    if (confirmed < needed) {
      memory.fellShortAtNs = System.nanoTime();
      throw new UnavailableException(
          Reason.NOT_REPLICATED,
          confirmed + " of " + needed + " replicas confirmed the call in time",
          null);
    }
    return replies;
  }
}
