package redisrl;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.Command;
import io.lettuce.core.protocol.CommandType;
import io.netty.buffer.ByteBuf;
import io.netty.util.Timeout;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;
import redisrl.UnavailableException.Reason;

/**
 * One connection, which is closed for good when it breaks. Lettuce would reconnect and resend in
 * silence. That can charge twice, confirms a lone WAIT falsely, and hides a denied login behind a
 * timeout.
 */
final class Connection {
  /** Replies that are pending get so long to be read. */
  private static final Duration READING_GRACE = Duration.ofMillis(100);

  private static final Duration STALL_PATIENCE = Duration.ofSeconds(1);

  private final StatefulRedisConnection<byte[], byte[]> connection;
  private final Node node;
  private final Background background;
  private final Duration timeout;
  private final AtomicReference<@Nullable UnavailableException> closedBecause =
      new AtomicReference<>();
  private volatile long repliedAtNs = System.nanoTime();

  Connection(StatefulRedisConnection<byte[], byte[]> connection, Node node, Background background) {
    this.connection = connection;
    this.node = node;
    this.background = background;
    Duration clients = connection.getTimeout();
    timeout = clients.isZero() ? node.timeout : Durations.min(clients, node.timeout);
    // Lettuce would end a call that blocks on purpose, and cannot tell slow from silent.
    connection.setTimeout(Duration.ZERO);
  }

  void closeWhenBroken() {
    connection.addListener(
        new RedisConnectionStateListener() {
          @Override
          public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
            close(broken(null));
          }
        });
    if (!connection.isOpen()) {
      close(broken(null));
    }
  }

  boolean isOpen() {
    return closedBecause.get() == null;
  }

  /** The calls that are under way fail with this reason. */
  void close(UnavailableException reason) {
    if (closedBecause.compareAndSet(null, reason)) {
      node.forget(this);
      connection.closeAsync();
    }
  }

  CompletableFuture<Reply> send(WireCommand call) {
    CompletableFuture<Reply> reply = new CompletableFuture<>();
    AsyncCommand<byte[], byte[], Reply> command = new AsyncCommand<>(call.toCommand());
    long dueAtNs = Durations.deadlineNs(call.blocksFor);
    boolean getsWholeTimeout = call.patience.compareTo(timeout) >= 0;
    Timeout overdue =
        background.after(
            call.blocksFor.plus(Durations.min(timeout, call.patience)),
            () -> readAndGiveUp(reply, dueAtNs, getsWholeTimeout));
    command.whenComplete(
        (value, failure) -> {
          overdue.cancel();
          if (failure == null) {
            noteReply();
            reply.complete(value);
          } else if (failure instanceof RedisCommandTimeoutException && isOpen()) {
            // The client has a fixed timeout, which knows nothing of calls that block on purpose.
            readAndGiveUp(reply, dueAtNs, call.blocksFor.isZero());
          } else {
            reply.completeExceptionally(explained(failure));
          }
        });
    connection.dispatch(command);
    return reply;
  }

  private void noteReply() {
    repliedAtNs = System.nanoTime();
    node.noteReply(repliedAtNs);
  }

  private RuntimeException explained(Throwable failure) {
    if (failure instanceof RedisCommandExecutionException error) {
      noteReply();
      RuntimeException sorted = Failures.ofReply(error);
      if (sorted instanceof UnavailableException demoted
          && String.valueOf(error.getMessage()).startsWith("READONLY")) {
        // Only a new connection follows Sentinel, or a name in DNS, to the new primary.
        close(broken(demoted));
      }
      return sorted;
    }
    UnavailableException reason = closedBecause.get();
    if (reason != null) {
      return reason;
    }
    if (failure instanceof IOException || !connection.isOpen()) {
      return broken(failure);
    }
    // Lettuce has turned the call away or ended it, as when its queue is full.
    return new UnavailableException(Reason.SLOW, failure.getMessage(), failure);
  }

  private static UnavailableException broken(@Nullable Throwable cause) {
    return new UnavailableException(Reason.NO_REPLY, "the connection to Redis broke", cause);
  }

  /**
   * Replies lie unread while this process stalls, or while other code blocks Lettuce's thread. That
   * thread encodes each command, so a marker shows when it runs again.
   */
  private void readAndGiveUp(
      CompletableFuture<Reply> reply, long dueAtNs, boolean hasHadWholeTimeout) {
    UnavailableException stalled =
        new UnavailableException(Reason.SLOW, "the client's thread is blocked", null);
    background.after(STALL_PATIENCE, () -> reply.completeExceptionally(stalled));
    connection.dispatch(
        new Command<>(CommandType.PING, new Reply.Output()) {
          @Override
          public void encode(ByteBuf buffer) {
            super.encode(buffer);
            background.after(READING_GRACE, () -> giveUp(reply, dueAtNs, hasHadWholeTimeout));
          }
        });
  }

  /** A node is silent only if it has answered nothing for the whole timeout. */
  private void giveUp(CompletableFuture<Reply> reply, long dueAtNs, boolean hasHadWholeTimeout) {
    if (reply.isDone()) {
      return;
    }
    UnavailableException verdict;
    if (hasHadWholeTimeout && !node.hasRepliedSince(dueAtNs)) {
      verdict = new UnavailableException(Reason.NO_REPLY, "Redis did not answer in time", null);
      node.noteSilence(verdict);
      node.closeConnections(verdict);
    } else {
      verdict = new UnavailableException(Reason.SLOW, "the call timed out", null);
      if (repliedAtNs - dueAtNs < 0) {
        close(verdict);
      }
    }
    reply.completeExceptionally(verdict);
  }
}
