package redisrl;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** Lets a fixed number of calls run at once. The others queue, and take no thread meanwhile. */
final class Gate {
  private final Background background;
  private final Deque<CompletableFuture<Boolean>> queue = new ArrayDeque<>();
  private int free;

  Gate(Background background, int atOnce) {
    this.background = background;
    free = atOnce;
  }

  CompletableFuture<Reply> through(Supplier<CompletableFuture<Reply>> call) {
    return enter().thenCompose(turn -> turnOf(call).whenComplete((reply, failure) -> leave()));
  }

  /** A call that throws at once must give its turn back too. */
  private static CompletableFuture<Reply> turnOf(Supplier<CompletableFuture<Reply>> call) {
    return CompletableFuture.completedFuture(call).thenCompose(Supplier::get);
  }

  private synchronized CompletableFuture<Boolean> enter() {
    if (free > 0) {
      free--;
      return CompletableFuture.completedFuture(true);
    }
    CompletableFuture<Boolean> turn = new CompletableFuture<>();
    queue.add(turn);
    return turn;
  }

  private synchronized void leave() {
    CompletableFuture<Boolean> next = queue.poll();
    if (next == null) {
      free++;
    } else {
      // In this thread, a long queue of calls that fail at once would overflow the stack.
      background.run(() -> next.complete(true));
    }
  }
}
