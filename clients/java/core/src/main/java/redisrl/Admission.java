package redisrl;

import io.lettuce.core.RedisCommandInterruptedException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redisrl.GrantRequest.Answer;
import redisrl.GrantRequest.Undo;
import redisrl.UnavailableException.Reason;

/** Gets the answer to a call that may wait, and leaves nothing held if its caller gets none. */
final class Admission {
  private final Transport transport;
  private final Background background;
  private final Retries retries;
  private final Inboxes inboxes;
  private final Map<String, CompletableFuture<?>> withdrawals = new ConcurrentHashMap<>();

  Admission(Transport transport, Background background, Retries retries, Names names) {
    this.transport = transport;
    this.background = background;
    this.retries = retries;
    inboxes = new Inboxes(names.newOwner(), transport, background);
  }

  /**
   * The function makes the call for a wait of at most the given time, under a new name if it can.
   */
  Answer ask(Function<Duration, GrantRequest> requestWithin, Duration wait) {
    long endsAtNs = Durations.deadlineNs(wait);
    CompletableFuture<Boolean> over = new CompletableFuture<>();
    try {
      for (Duration left = wait; ; left = Durations.left(endsAtNs)) {
        PendingGrant pending = new PendingGrant(requestWithin.apply(left), transport);
        // Closing must see the withdrawal of a call that it ends.
        if (!left.isZero() || pending.request.undo() != null) {
          background.delayClosing(over);
        }
        Answer answer =
            answer(
                pending,
                left.isZero()
                    ? () -> pending.send(pending.request.call())
                    : () -> new QueuedCall(inboxes, pending, endsAtNs).run());
        if (!mayHaveLapsed(pending, answer.reply(), endsAtNs)) {
          return answer;
        }
        pending.cancellation = null;
        withdraw(pending, pending.request.undo());
        if (Durations.hasPassed(endsAtNs)) {
          return answer;
        }
      }
    } finally {
      over.complete(true);
    }
  }

  /**
   * Is true for the answer to a lease that ended before it was collected. A call that can never fit
   * gets the same, but is refused at once when it starts again.
   */
  private static boolean mayHaveLapsed(PendingGrant pending, Reply reply, long endsAtNs) {
    if (!pending.wasQueued || pending.request.undo() == null || reply.isAllowed()) {
      return false;
    }
    if (pending.request.call().command.equals("RL.IDEM")) {
      return reply.at(1).text().equals("busy") && !Durations.hasPassed(endsAtNs);
    }
    return reply.at(3).number() < 0;
  }

  private Answer answer(PendingGrant pending, Supplier<Reply> send) {
    Undo undo = pending.request.undo();
    if (undo != null && !withdrawals.isEmpty()) {
      // The withdrawal of an earlier call with this name could give back what this one is granted.
      Background.await(
          withdrawals.getOrDefault(undo.name(), CompletableFuture.completedFuture(true)));
    }
    Replicas replicas = transport.replicas;
    // The question comes first, so that a failover cannot slip in between the grant and its answer.
    int needed = Background.await(replicas.neededFor(pending.request.call()));
    try {
      Reply reply = send.get();
      if (reply.isAllowed() && (needed > 0 || pending.wasQueued)) {
        Background.await(
            replicas.confirmGrant(pending.request.call(), pending.wasQueued ? null : needed));
      }
      if (undo != null && reply.isAllowed() && background.isClosing()) {
        // Work that started now could not be committed or released.
        throw UnavailableException.closed();
      }
      return new Answer(reply, pending.request.owner(), pending.askedAtNs);
    } catch (UnavailableException failure) {
      if (failure.mayHaveRun() || pending.wasQueued) {
        boolean isReplyLost = failure.isOutage() || failure.reason == Reason.SLOW;
        withdraw(pending, isReplyLost && undo != null && !undo.isForOutages() ? null : undo);
      }
      throw failure;
    } catch (RuntimeException failure) {
      if (failure instanceof RedisCommandInterruptedException || pending.wasQueued) {
        withdraw(pending, undo);
      }
      throw failure;
    }
  }

  private void withdraw(PendingGrant pending, @Nullable Undo undo) {
    if (!pending.wasSent()) {
      return;
    }
    CompletableFuture<?> withdrawal = background.delayClosing(pending.withdraw(retries, undo));
    if (undo != null) {
      withdrawals.put(undo.name(), withdrawal);
      withdrawal.whenComplete((result, failure) -> withdrawals.remove(undo.name(), withdrawal));
    }
  }

  void endAllWaits() {
    inboxes.endAllWaits();
  }
}
