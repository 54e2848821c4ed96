package redisrl;

import static java.util.Objects.requireNonNull;

import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** One ask on its way, and what must be taken back if its caller gets no answer. */
final class Attempt {
  final Ask ask;
  long askedAtNs = System.nanoTime();

  /** This ends the wait of a call that may be queued. */
  @Nullable Call cancellation;

  boolean wasQueued;

  private final Transport transport;
  private final CompletableFuture<Boolean> abandoned = new CompletableFuture<>();
  private @Nullable CompletableFuture<Reply> lastSend;

  Attempt(Ask ask, Transport transport) {
    this.ask = ask;
    this.transport = transport;
  }

  Reply send(Call call) {
    CompletableFuture<Reply> reply = transport.begin(call, abandoned);
    lastSend = reply;
    return Background.await(reply);
  }

  boolean needsReplicas() {
    return transport.needsReplicas(ask.call());
  }

  /** Ends a call that blocks on the server. */
  void abandon() {
    abandoned.complete(true);
  }

  boolean wasSent() {
    return lastSend != null;
  }

  /**
   * Waits for the last send first, since what follows goes on another connection and could pass it.
   */
  CompletableFuture<?> withdraw(Retries retries, Ask.@Nullable Undo undo) {
    CompletableFuture<?> steps = requireNonNull(lastSend).handle((reply, failure) -> true);
    Call cancel = cancellation;
    if (cancel != null) {
      steps = steps.thenCompose(over -> retries.insistOrLog(cancel, Durations.DEFAULT_LEASE));
    }
    if (undo == null) {
      return steps;
    }
    // Until the server has seen a call's connection close, it can still grant the call. It will
    // have
    // seen that by the time that it gets the second.
    return steps
        .thenCompose(over -> retries.insistOrLog(undo.call(), undo.within()))
        .thenCompose(
            first ->
                first == null
                    ? CompletableFuture.completedFuture(null)
                    : retries.insistOrLog(undo.call(), undo.within()));
  }
}
