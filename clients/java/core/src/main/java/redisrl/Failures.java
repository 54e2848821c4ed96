package redisrl;

import static java.util.Objects.requireNonNull;

import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisCommandInterruptedException;
import io.lettuce.core.RedisException;
import java.io.IOException;
import java.security.cert.CertificateException;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.regex.Pattern;
import redisrl.UnavailableException.Reason;

/**
 * Sorts the failures of Lettuce by their text. A mistake, such as a wrong password, is no outage.
 */
final class Failures {
  private static final Pattern CANNOT_SERVE =
      Pattern.compile(
          "LOADING|READONLY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK |NOREPLICAS|MISCONF|OOM"
              + "|UNBLOCKED|BUSY |ERR max number of clients");
  private static final Pattern DENIAL =
      Pattern.compile("NOPERM|WRONGPASS|NOAUTH|certificate|unknown_ca|handshake_failure");

  private Failures() {}

  static RuntimeException ofReply(RedisCommandExecutionException reply) {
    String text = String.valueOf(reply.getMessage());
    if (CANNOT_SERVE.matcher(text).lookingAt()) {
      return new UnavailableException(Reason.CANNOT_SERVE, text, reply);
    }
    if (text.startsWith("WAITFULL")) {
      return new UnavailableException(Reason.NO_ROOM, text, reply);
    }
    if (text.startsWith("NOPERM")) {
      return new RedisCommandExecutionException(
          text + ". Give the ACL user the rights that the manual lists");
    }
    return text.startsWith("ERR unknown command") ? new ModuleMissingException(reply) : reply;
  }

  /** Clients for Sentinel and for a cluster hide a denial among the causes of their own errors. */
  static RuntimeException ofConnecting(Throwable failure) {
    for (Throwable cause : causes(failure)) {
      String text = String.valueOf(cause.getMessage());
      boolean isMistake =
          cause instanceof RedisCommandExecutionException
              && !CANNOT_SERVE.matcher(text).lookingAt();
      if (isMistake || DENIAL.matcher(text).find() || cause instanceof CertificateException) {
        return new RedisException("cannot connect to Redis: " + text, failure);
      }
    }
    Throwable own = unwrapped(failure);
    if (own instanceof RedisException || own instanceof IOException) {
      return new UnavailableException(Reason.UNREACHABLE, own.getMessage(), own);
    }
    return new RedisException("cannot connect to Redis: " + own.getMessage(), own);
  }

  private static Set<Throwable> causes(Throwable failure) {
    Set<Throwable> found = new LinkedHashSet<>();
    Deque<Throwable> open = new ArrayDeque<>(List.of(failure));
    while (!open.isEmpty()) {
      Throwable next = open.pop();
      if (found.add(next)) {
        Collections.addAll(open, next.getSuppressed());
        if (next.getCause() != null) {
          open.add(next.getCause());
        }
      }
    }
    return found;
  }

  static Throwable unwrapped(Throwable failure) {
    Throwable cause = failure.getCause();
    boolean isWrapper =
        failure instanceof CompletionException || failure instanceof ExecutionException;
    return isWrapper && cause != null ? cause : failure;
  }

  /** Makes a failure anew in the caller's thread, so that its stack shows the caller. */
  static RuntimeException forCaller(Throwable wrapped) {
    Throwable failure = unwrapped(wrapped);
    if (failure instanceof UnavailableException known) {
      return new UnavailableException(known.reason, known.getMessage(), known.getCause());
    }
    if (failure instanceof ModuleMissingException) {
      return new ModuleMissingException(requireNonNull(failure.getCause()));
    }
    if (failure instanceof RedisCommandExecutionException) {
      return new RedisCommandExecutionException(failure.getMessage());
    }
    return new RedisException(failure.getMessage(), failure);
  }

  /** Says whether the same call can succeed later, as after a restart or a reload. */
  static boolean mayPass(Throwable failure) {
    return failure instanceof ModuleMissingException
        || (failure instanceof UnavailableException known && known.reason != Reason.CLOSED);
  }

  /** Sets the thread's flag again, as Lettuce's own blocking calls do. */
  static RedisCommandInterruptedException interrupted(InterruptedException cause) {
    Thread.currentThread().interrupt();
    return new RedisCommandInterruptedException(cause);
  }
}
