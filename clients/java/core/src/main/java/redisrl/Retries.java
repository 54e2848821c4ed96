package redisrl;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Sends commits, releases and the like again and again during an outage. No thread waits for that.
 */
final class Retries {
  /** Closing waits so long for anything but a commit. */
  private static final Duration CLOSING_PATIENCE = Duration.ofSeconds(10);

  private static final Duration SHORTEST_PAUSE = Duration.ofMillis(10);
  private static final Duration LONGEST_PAUSE = Duration.ofMillis(250);

  /** An earlier try may have run, and so changed the reply of a later one. */
  record Answered(Reply reply, boolean wasResent) {}

  private final Transport transport;
  private final Background background;

  Retries(Transport transport, Background background) {
    this.transport = transport;
    this.background = background;
  }

  static Duration pauseAfter(int failures) {
    return Durations.min(SHORTEST_PAUSE.multipliedBy(1L << Math.min(failures, 10)), LONGEST_PAUSE);
  }

  /** Tries at least once. Closing waits for it. */
  CompletableFuture<Answered> insist(WireCommand call, Duration within) {
    // A dead connection must leave time for a try on another.
    Duration patience = call.isCommit() ? within.dividedBy(3) : Duration.ZERO;
    call.patience = Durations.max(patience, Transport.REPLY_GRACE);
    CompletableFuture<Answered> answered = background.delayClosing(new CompletableFuture<>());
    attempt(call, Durations.deadlineNs(within), 0, answered);
    return answered;
  }

  /** The same, for a call whose failure can only be logged. It gives null then. */
  CompletableFuture<@Nullable Answered> insistOrLog(WireCommand call, Duration within) {
    return insist(call, within)
        .<@Nullable Answered>handle(
            (answered, failure) -> {
              if (failure != null) {
                Background.LOG.log(
                    Level.WARNING,
                    "gave up " + call.command + " on " + Names.quoted(call.key()),
                    failure);
              }
              return answered;
            });
  }

  private void attempt(
      WireCommand call, long giveUpAtNs, int failures, CompletableFuture<Answered> answered) {
    transport
        .start(call)
        .whenComplete(
            (reply, wrapped) -> {
              if (wrapped == null) {
                answered.complete(new Answered(reply, failures > 0));
                return;
              }
              Throwable failure = Failures.unwrapped(wrapped);
              boolean delaysClosing =
                  !call.isCommit() && background.hasBeenClosingFor(CLOSING_PATIENCE);
              if (!Failures.mayPass(failure)
                  || Durations.hasPassed(giveUpAtNs)
                  || delaysClosing
                  || background.isClosed()) {
                answered.completeExceptionally(failure);
              } else {
                background.after(
                    pauseAfter(failures), () -> attempt(call, giveUpAtNs, failures + 1, answered));
              }
            });
  }
}
