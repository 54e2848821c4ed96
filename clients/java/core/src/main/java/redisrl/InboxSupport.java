package redisrl;

import io.lettuce.core.RedisCommandExecutionException;
import java.lang.System.Logger.Level;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** Remembers whether the server has RL.INBOX, and lets this user send it. */
final class InboxSupport {
  private final Transport transport;
  private final AtomicBoolean hasWarned = new AtomicBoolean();
  private volatile @Nullable CompletableFuture<Boolean> question;

  InboxSupport(Transport transport) {
    this.transport = transport;
  }

  private static Call emptyRead(String key) {
    return new Call("RL.INBOX", key, "0-0", 0, 0);
  }

  /** Waits that start together share one question. If it fails, each asks with its own key. */
  boolean isPresent(String key) {
    CompletableFuture<Boolean> shared = question;
    if (shared != null
        && Background.await(shared.handle((isPresent, failure) -> failure == null))) {
      return shared.join();
    }
    CompletableFuture<Boolean> own = transport.start(emptyRead(key)).handle(this::judge);
    question = own;
    return Background.await(own);
  }

  private boolean judge(@Nullable Reply reply, @Nullable Throwable wrapped) {
    if (wrapped == null) {
      return true;
    }
    Throwable failure = Failures.unwrapped(wrapped);
    String text = String.valueOf(failure.getMessage()).toLowerCase(Locale.ROOT);
    // A denied key says nothing about other calls.
    boolean isDenied = text.startsWith("noperm") && text.contains("'rl.inbox'");
    if (!isDenied && !(failure instanceof ModuleMissingException)) {
      throw new CompletionException(failure);
    }
    if (!hasWarned.getAndSet(true)) {
      Background.LOG.log(
          Level.WARNING,
          "each waiting call takes a connection; to avoid that, load the module 0.3.0 or later, and"
              + " give the ACL user +rl.inbox +rl.cancel");
    }
    return false;
  }

  /** The module or the user's rights have changed, so the next wait asks afresh. */
  void forget() {
    question = null;
  }

  /**
   * A module before 0.3.0 takes the last argument for a key, and its errors then look like
   * mistakes.
   */
  boolean isExplainedByAnOldModule(Call call, RedisCommandExecutionException failure) {
    if (!call.hasLastArgument()
        && !String.valueOf(failure.getMessage()).contains("unknown option")) {
      return false;
    }
    return Background.await(
        transport
            .start(emptyRead(call.key()))
            .handle(
                (reply, error) ->
                    error != null && Failures.unwrapped(error) instanceof ModuleMissingException));
  }
}
