package redisrl;

import io.netty.util.Timeout;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;
import redisrl.Retries.Answered;

/** A lease that renews itself with timers, so that it costs no thread. */
final class Lease {
  private static final int RENEWALS_PER_LEASE = 3;
  private static final int RETRIES_PER_LEASE = 20;
  private static final Duration LONGEST_PAUSE = Duration.ofMillis(250);

  /** A grant that took longer is renewed before the work starts. */
  private static final Duration LONGEST_UNCONFIRMED = Duration.ofMillis(100);

  final String key;
  final String owner;
  final CompletableFuture<Boolean> lost = new CompletableFuture<>();

  private final SharedParts parts;
  private final Duration length;
  private final Duration third;

  /** A page's claim also ends with its window, which is no loss. */
  private long windowEndsAtNs = Durations.deadlineNs(Durations.LONGEST);

  /** This is counted from before the call that confirmed it was sent. */
  private long confirmedUntilNs;

  private @Nullable Timeout renewal;
  private @Nullable Timeout watchdog;
  private boolean isOver;

  Lease(SharedParts parts, String key, String owner, Duration length) {
    this.parts = parts;
    this.key = key;
    this.owner = owner;
    this.length = length;
    third = length.dividedBy(RENEWALS_PER_LEASE);
    confirmedUntilNs = Durations.deadlineNs(length);
  }

  static WireCommand release(String key, String owner, @Nullable String id) {
    return WireCommand.upkeep("RL.RELEASE", key, owner).option("ID", id);
  }

  static WireCommand extension(String key, String owner, Duration length) {
    return WireCommand.upkeep("RL.EXTEND", key, owner, Durations.word(length));
  }

  static WireCommand commit(String key, String owner, byte @Nullable [] result) {
    WireCommand call = WireCommand.upkeep("RL.COMMIT", key, owner).option("RESULT", result);
    call.repeat = WireCommand.upkeep("RL.COMMIT", call.words.toArray());
    call.isExclusive = true;
    return call;
  }

  /** Counts all rows if they are null. */
  static WireCommand commitOfPage(String key, String owner, @Nullable Long rows) {
    WireCommand call = WireCommand.upkeep("RL.COMMIT", key, owner).option("ROWS", rows);
    call.repeat = WireCommand.upkeep("RL.COMMIT", call.words.toArray());
    return call;
  }

  synchronized void endsWithWindowAt(long momentNs) {
    windowEndsAtNs = momentNs;
  }

  /** Begins the renewals of a lease that was granted to a call that was sent at this moment. */
  void start(long askedAtNs) {
    if (!Durations.hasPassed(askedAtNs + Durations.min(third, LONGEST_UNCONFIRMED).toNanos())) {
      confirm(askedAtNs);
      return;
    }
    // After a slow call the lease began at an unknown moment, maybe on a primary that has been
    // replaced.
    long renewedAtNs = System.nanoTime();
    Answered answered =
        Background.await(parts.retries().insist(extension(key, owner, length), length));
    confirm(renewedAtNs);
    if (answered.reply().number() == 0) {
      lose();
    }
    if (isLost()) {
      throw new LeaseLostException(key);
    }
  }

  synchronized void confirm(long askedAtNs) {
    if (!isOver) {
      cancelTimers();
      confirmedUntilNs = askedAtNs + length.toNanos();
      renewal = parts.background().after(Durations.left(askedAtNs + third.toNanos()), this::renew);
    }
  }

  private void renew() {
    if (parts.background().isClosed()) {
      lose();
      return;
    }
    watch();
    long askedAtNs = System.nanoTime();
    WireCommand call = extension(key, owner, length);
    // A dead connection must leave time for a try on another.
    call.patience = third;
    parts
        .transport()
        .start(call)
        .whenComplete(
            (reply, failure) -> {
              if (failure != null) {
                retrySoon();
              } else if (reply.number() == 0) {
                lose();
              } else {
                confirm(askedAtNs);
              }
            });
  }

  /** The end has a timer of its own, since a renewal may hang just when it matters. */
  private synchronized void watch() {
    if (watchdog == null && !isOver) {
      watchdog = parts.background().after(Durations.left(confirmedUntilNs), this::lose);
    }
  }

  private synchronized void retrySoon() {
    if (!isOver) {
      renewal =
          parts
              .background()
              .after(
                  Durations.min(length.dividedBy(RETRIES_PER_LEASE), LONGEST_PAUSE), this::renew);
    }
  }

  synchronized void lose() {
    if (!isOver && !hasWindowEnded()) {
      lost.complete(true);
    }
    isOver = true;
    cancelTimers();
  }

  private synchronized void cancelTimers() {
    if (renewal != null) {
      renewal.cancel();
    }
    if (watchdog != null) {
      watchdog.cancel();
      watchdog = null;
    }
  }

  synchronized boolean hasWindowEnded() {
    return Durations.hasPassed(windowEndsAtNs);
  }

  synchronized boolean isLost() {
    // After a stall, the timers may not have had their turn.
    if (Durations.hasPassed(confirmedUntilNs)) {
      lose();
    }
    return lost.isDone();
  }

  synchronized boolean isHeld() {
    return !isLost() && !isOver;
  }

  /** Ends the renewals, and says whether the lease was confirmed all along. */
  synchronized boolean stop() {
    boolean wasConfirmed = !isLost();
    isOver = true;
    cancelTimers();
    return wasConfirmed;
  }

  /** Gives the lease back, and goes on in the background during an outage. False means a loss. */
  boolean giveBack(@Nullable String id) {
    return startGivingBack(id).getAsBoolean();
  }

  /** What it gives waits briefly for the answer, and is false for a loss. */
  BooleanSupplier startGivingBack(@Nullable String id) {
    boolean wasConfirmed = stop();
    long patientUntilNs = Durations.deadlineNs(Transport.REPLY_GRACE);
    CompletableFuture<@Nullable Answered> release =
        parts.retries().insistOrLog(release(key, owner, id), length);
    return () -> {
      Answered answered =
          Background.isDoneWithin(release, Durations.left(patientUntilNs)) ? release.join() : null;
      // A release that was sent twice answers 0.
      return wasConfirmed
          && (answered == null || answered.wasResent() || answered.reply().number() == 1);
    };
  }

  /** Outlasts a restart or a failover for as long as the lease, since the work is done. */
  Answered commit(WireCommand call) {
    stop();
    try {
      return parts.retries().insist(call, timeLeft()).join();
    } catch (CompletionException failure) {
      throw Failures.forCaller(failure);
    }
  }

  synchronized Duration timeLeft() {
    return Durations.left(confirmedUntilNs);
  }
}
