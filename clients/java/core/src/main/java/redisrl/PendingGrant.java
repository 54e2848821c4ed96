package redisrl;

import static java.util.Objects.requireNonNull;

import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** One request on its way, and what must be taken back if its caller gets no answer. */
final class PendingGrant {
  final GrantRequest request;
  long askedAtNs = System.nanoTime();

  /** This ends the wait of a call that may be queued. */
  @Nullable WireCommand cancellation;

  boolean wasQueued;

  private final Transport transport;
  private @Nullable CompletableFuture<Reply> lastSend;

  PendingGrant(GrantRequest request, Transport transport) {
    this.request = request;
    this.transport = transport;
  }

  Reply send(WireCommand call) {
    CompletableFuture<Reply> reply = transport.begin(call);
    lastSend = reply;
    return Background.await(reply);
  }

  boolean wasSent() {
    return lastSend != null;
  }

  /**
   * Waits for the last send first, since what follows goes on another connection and could pass it.
   */
  CompletableFuture<?> withdraw(Retries retries, GrantRequest.@Nullable Undo undo) {
    CompletableFuture<?> steps = requireNonNull(lastSend).handle((reply, failure) -> true);
    WireCommand cancel = cancellation;
    if (cancel != null) {
      steps = steps.thenCompose(over -> retries.insistOrLog(cancel, Durations.DEFAULT_LEASE));
    }
    if (undo == null) {
      return steps;
    }
    // A sending that was cut off may still be on its way. It has arrived before the second undo.
    return steps
        .thenCompose(over -> retries.insistOrLog(undo.call(), undo.within()))
        .thenCompose(
            first ->
                first == null
                    ? CompletableFuture.completedFuture(null)
                    : retries.insistOrLog(undo.call(), undo.within()));
  }
}
