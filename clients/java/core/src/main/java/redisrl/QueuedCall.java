package redisrl;

import java.time.Duration;
import org.jspecify.annotations.Nullable;
import redisrl.UnavailableException.Reason;

/** A call that waits through an inbox. Its thread sleeps meanwhile, and holds no connection. */
final class QueuedCall {
  /** The server gets so long to end a wait by itself, before the library does. */
  private static final Duration END_GRACE = Duration.ofMillis(100);

  /** What the server has last made known about the call's present tag. */
  private enum Tag {
    UNUSED,
    QUEUED,
    TOLD
  }

  private final Inboxes inboxes;
  private final PendingGrant pending;
  private Inboxes.Waiter waiter;
  private Tag tag = Tag.UNUSED;

  /** A server that has lost the call starts its WAIT afresh, so the library keeps the deadline. */
  private long endsAtNs;

  /** Only a grant that is collected undisturbed is known to have been renewed by that. */
  private boolean wasDisturbed;

  QueuedCall(Inboxes inboxes, PendingGrant pending, long endsAtNs) {
    this.inboxes = inboxes;
    this.pending = pending;
    this.endsAtNs = endsAtNs;
    waiter = inboxes.register();
  }

  Reply run() {
    try {
      return awaitAnswer();
    } finally {
      inboxes.unregister(waiter);
    }
  }

  private Reply awaitAnswer() {
    int failures = 0;
    while (true) {
      try {
        Reply reply = send();
        if (!reply.isQueued()) {
          return reply;
        }
        failures = 0;
        sleep(Durations.left(endsAtNs).plus(END_GRACE));
      } catch (UnavailableException failure) {
        if (!pending.wasQueued || !(failure.isOutage() || failure.reason == Reason.SLOW)) {
          throw failure;
        }
        wasDisturbed = true;
        Reply hidden = answerBehind(failure);
        if (hidden != null) {
          return hidden;
        }
        sleep(Durations.min(Retries.pauseAfter(failures++), Durations.left(endsAtNs)));
      }
      if (Durations.hasPassed(endsAtNs) && (wasDisturbed || !waiter.isTold.get())) {
        return endNow();
      }
    }
  }

  /** Queues the call or collects its answer, which are the same words. */
  private Reply send() {
    inboxes.leave(waiter);
    if (waiter.isTold.getAndSet(false)) {
      tag = Tag.TOLD;
    }
    pending.cancellation = cancellation();
    long sentAtNs = System.nanoTime();
    Reply reply;
    try {
      reply = pending.send(pending.request.call().inInbox(inboxes.name, waiter.tag()));
    } finally {
      waiter.resent.complete(true);
    }
    if (reply.isQueued()) {
      long serversEndNs = sentAtNs + reply.at(3).duration().toNanos();
      if (serversEndNs - endsAtNs < 0) {
        endsAtNs = serversEndNs;
      }
      pending.wasQueued = true;
      tag = Tag.QUEUED;
      inboxes.join(waiter, reply.at(2).text(), pending.request.call().key());
    } else if (tag == Tag.TOLD && !wasDisturbed) {
      pending.askedAtNs = sentAtNs;
    }
    return reply;
  }

  private WireCommand cancellation() {
    return WireCommand.upkeep(
        "RL.CANCEL", pending.request.call().key(), inboxes.name, waiter.tag());
  }

  /** Also ends when the tag is told, or its inbox has gone. */
  private void sleep(Duration longest) {
    if (waiter.failure == null) {
      Background.acquire(waiter.wakeUps, longest);
    }
    RuntimeException failure = waiter.failure;
    if (failure != null) {
      throw Failures.forCaller(failure);
    }
  }

  /**
   * Looks for an answer that an error reply hides, as on a full server. Without one the call gets a
   * new tag, since a collected error is repeated under the old.
   */
  private @Nullable Reply answerBehind(UnavailableException failure) {
    if (!mayBeCollected(failure) || tag == Tag.UNUSED) {
      return null;
    }
    boolean wasTold = tag == Tag.TOLD || waiter.isTold.get();
    try {
      Reply answer = pending.send(cancellation());
      if (answer.isAllowed() || (wasTold && !answer.isNil())) {
        return answer;
      }
    } catch (UnavailableException again) {
      if (!mayBeCollected(again)) {
        return null;
      }
    }
    inboxes.unregister(waiter);
    waiter = inboxes.register();
    tag = Tag.UNUSED;
    return null;
  }

  /** Is false if the call did not get as far as the module, so that its tag may still be queued. */
  private static boolean mayBeCollected(UnavailableException failure) {
    return failure.reason == Reason.CANNOT_SERVE
        && !String.valueOf(failure.getMessage()).startsWith("BUSY ");
  }

  private Reply endNow() {
    wasDisturbed = true;
    WireCommand cancel = cancellation();
    // The caller waits for this one, so a node that is known to be silent must not keep it.
    cancel.isUpkeep = false;
    Reply answer = pending.send(cancel);
    if (!answer.isNil()) {
      return answer;
    }
    // A server that has lost the call now answers it without a wait.
    Reply reply = send();
    if (reply.isQueued()) {
      throw new UnavailableException(
          Reason.SLOW, "yet another node took over as the wait ended", null);
    }
    return reply;
  }
}
