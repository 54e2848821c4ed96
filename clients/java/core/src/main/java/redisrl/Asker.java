package redisrl;

import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisCommandInterruptedException;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redisrl.Ask.Answer;
import redisrl.Ask.Undo;
import redisrl.UnavailableException.Reason;

/** Gets the answer to a call that may wait, and leaves nothing held if its caller gets none. */
final class Asker {
  private static final int MOST_BLOCKED_CALLS = 256;

  private final Transport transport;
  private final Background background;
  private final Retries retries;
  private final InboxSupport support;
  private final Inboxes inboxes;
  private final Semaphore blocking = new Semaphore(MOST_BLOCKED_CALLS, true);
  private final Set<Attempt> blocked = ConcurrentHashMap.newKeySet();
  private final Map<String, CompletableFuture<?>> withdrawals = new ConcurrentHashMap<>();

  Asker(Transport transport, Background background, Retries retries, Names names) {
    this.transport = transport;
    this.background = background;
    this.retries = retries;
    support = new InboxSupport(transport);
    inboxes = new Inboxes(names.newOwner(), transport, background, support);
  }

  /**
   * The function makes the call for a wait of at most the given time, under a new name if it can.
   */
  Answer ask(Function<Duration, Ask> askWithin, Duration wait) {
    long endsAtNs = Durations.deadlineNs(wait);
    CompletableFuture<Boolean> over = new CompletableFuture<>();
    try {
      for (Duration left = wait; ; left = Durations.left(endsAtNs)) {
        Attempt attempt = new Attempt(askWithin.apply(left), transport);
        // Closing must see the withdrawal of a call that it ends.
        if (!left.isZero() || attempt.ask.undo() != null) {
          background.delayClosing(over);
        }
        if (!left.isZero() && !support.isPresent(attempt.ask.call().key())) {
          return block(askWithin, endsAtNs);
        }
        Answer answer =
            answer(
                attempt,
                left.isZero()
                    ? () -> attempt.send(attempt.ask.call())
                    : () -> new QueuedCall(inboxes, attempt, endsAtNs).run());
        if (!mayHaveLapsed(attempt, answer.reply(), endsAtNs)) {
          return answer;
        }
        attempt.cancellation = null;
        withdraw(attempt, attempt.ask.undo());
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
  private static boolean mayHaveLapsed(Attempt attempt, Reply reply, long endsAtNs) {
    if (!attempt.wasQueued || !attempt.ask.call().isDurable || reply.isAllowed()) {
      return false;
    }
    if (attempt.ask.call().command.equals("RL.IDEM")) {
      return reply.at(1).text().equals("busy") && !Durations.hasPassed(endsAtNs);
    }
    return reply.at(3).number() < 0;
  }

  /**
   * Waits on a connection of its own. A call that gets none in time is tried once, without a wait.
   */
  private Answer block(Function<Duration, Ask> askWithin, long endsAtNs) {
    boolean hasConnection = Background.acquire(blocking, Durations.left(endsAtNs));
    try {
      Duration left = Durations.left(endsAtNs);
      Attempt attempt = new Attempt(askWithin.apply(left), transport);
      attempt.ask.call().blocksFor = left;
      blocked.add(attempt);
      try {
        return answer(attempt, () -> attempt.send(attempt.ask.call()));
      } finally {
        blocked.remove(attempt);
      }
    } finally {
      if (hasConnection) {
        blocking.release();
      }
    }
  }

  private Answer answer(Attempt attempt, Supplier<Reply> send) {
    Undo undo = attempt.ask.undo();
    if (undo != null && !withdrawals.isEmpty()) {
      // The withdrawal of an earlier call with this name could give back what this one is granted.
      Background.await(
          withdrawals.getOrDefault(undo.name(), CompletableFuture.completedFuture(true)));
    }
    try {
      Reply reply = send.get();
      if (undo != null && reply.isAllowed() && background.isClosing()) {
        // Work that started now could not be committed or released.
        throw UnavailableException.closed();
      }
      return new Answer(reply, attempt.ask.owner(), attempt.askedAtNs);
    } catch (UnavailableException failure) {
      if (failure.mayHaveRun() || attempt.wasQueued) {
        boolean isReplyLost = failure.isOutage() || failure.reason == Reason.SLOW;
        withdraw(attempt, isReplyLost && undo != null && !undo.isForOutages() ? null : undo);
      }
      throw failure;
    } catch (RuntimeException failure) {
      if (failure instanceof RedisCommandInterruptedException || attempt.wasQueued) {
        withdraw(attempt, undo);
      }
      boolean isModuleOld =
          failure instanceof RedisCommandExecutionException error
              && support.isExplainedByAnOldModule(attempt.ask.call(), error);
      if (isModuleOld || failure instanceof ModuleMissingException) {
        support.forget();
      }
      throw isModuleOld ? new ModuleMissingException(failure) : failure;
    }
  }

  private void withdraw(Attempt attempt, @Nullable Undo undo) {
    if (!attempt.wasSent()) {
      return;
    }
    attempt.abandon();
    CompletableFuture<?> withdrawal = background.delayClosing(attempt.withdraw(retries, undo));
    if (undo != null) {
      withdrawals.put(undo.name(), withdrawal);
      withdrawal.whenComplete((result, failure) -> withdrawals.remove(undo.name(), withdrawal));
    }
  }

  void endAllWaits() {
    inboxes.endAllWaits();
    blocked.forEach(Attempt::abandon);
  }
}
