package redisrl;

import io.netty.util.Timeout;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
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

  private final Core core;
  private final Duration length;
  private final Duration third;

  /** A page's claim also ends with its window, which is no loss. */
  private long windowEndsAtNs = Durations.deadlineNs(Durations.LONGEST);

  /** This is counted from before the call that confirmed it was sent. */
  private long confirmedUntilNs;

  private @Nullable Timeout renewal;
  private @Nullable Timeout watchdog;
  private boolean isOver;

  Lease(Core core, String key, String owner, Duration length) {
    this.core = core;
    this.key = key;
    this.owner = owner;
    this.length = length;
    third = length.dividedBy(RENEWALS_PER_LEASE);
    confirmedUntilNs = Durations.deadlineNs(length);
  }

  static Call release(String key, String owner, @Nullable String id) {
    return Call.upkeep("RL.RELEASE", key, owner).option("ID", id);
  }

  static Call extension(String key, String owner, Duration length) {
    return Call.upkeep("RL.EXTEND", key, owner, Durations.word(length));
  }

  static Call commitOf(String key, String owner) {
    Call call = Call.upkeep("RL.COMMIT", key, owner);
    call.isDurable = true;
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
        Background.await(core.retries().insist(extension(key, owner, length), length));
    confirm(renewedAtNs);
    if (answered.reply().number() == 0) {
      lose();
    }
    if (isLost()) {
      throw new LeaseLostException(key);
    }
  }

  private synchronized void confirm(long askedAtNs) {
    if (!isOver) {
      cancelTimers();
      confirmedUntilNs = askedAtNs + length.toNanos();
      renewal = core.background().after(Durations.left(askedAtNs + third.toNanos()), this::renew);
    }
  }

  private void renew() {
    if (core.background().isClosed()) {
      lose();
      return;
    }
    watch();
    long askedAtNs = System.nanoTime();
    Call call = extension(key, owner, length);
    // A dead connection must leave time for a try on another.
    call.patience = third;
    core.transport()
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
      watchdog = core.background().after(Durations.left(confirmedUntilNs), this::lose);
    }
  }

  private synchronized void retrySoon() {
    if (!isOver) {
      renewal =
          core.background()
              .after(
                  Durations.min(length.dividedBy(RETRIES_PER_LEASE), LONGEST_PAUSE), this::renew);
    }
  }

  private synchronized void lose() {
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

  /** Ends the renewals, and says whether the lease was confirmed all along. */
  synchronized boolean stop() {
    boolean wasConfirmed = !isLost();
    isOver = true;
    cancelTimers();
    return wasConfirmed;
  }

  /** Gives the lease back, and goes on in the background during an outage. False means a loss. */
  boolean giveBack(@Nullable String id) {
    boolean wasConfirmed = stop();
    CompletableFuture<@Nullable Answered> release =
        core.retries().insistOrLog(release(key, owner, id), length);
    Answered answered =
        Background.isDoneWithin(release, Transport.REPLY_GRACE) ? release.join() : null;
    // A release that was sent twice answers 0.
    return wasConfirmed
        && (answered == null || answered.wasResent() || answered.reply().number() == 1);
  }

  /** Outlasts a restart or a failover for as long as the lease, since the work is done. */
  Answered commit(Call call) {
    stop();
    try {
      return core.retries().insist(call, timeLeft()).join();
    } catch (CompletionException failure) {
      throw Failures.forCaller(failure);
    }
  }

  private synchronized Duration timeLeft() {
    return Durations.left(confirmedUntilNs);
  }
}
