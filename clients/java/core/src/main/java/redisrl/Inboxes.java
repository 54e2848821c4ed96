package redisrl;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/** Knows which calls wait in which node's inbox, and reads each such inbox. */
final class Inboxes {
  private static final Duration READ = Duration.ofSeconds(1);

  /** While a slot moves, a read can find no inbox although calls are queued, again and again. */
  private static final Duration PAUSE_AFTER_GONE = Duration.ofMillis(20);

  private static final int RESENDS_AT_ONCE = 64;

  /** A resend that hangs holds up the later ones for no longer. */
  private static final Duration RESEND_PATIENCE = Duration.ofMillis(250);

  /** A call under one tag. */
  static final class Waiter {
    final long number;
    final Semaphore wakeUps = new Semaphore(0);

    /** The tag has been told since the call was last sent. */
    final AtomicBoolean isTold = new AtomicBoolean();

    /** This ends the wait. */
    volatile @Nullable RuntimeException failure;

    /** The waiter completes this when it has been sent again, after its inbox has gone. */
    volatile CompletableFuture<Boolean> resent = new CompletableFuture<>();

    private @Nullable Inbox inbox;

    Waiter(long number) {
      this.number = number;
    }

    String tag() {
      return Long.toString(number);
    }

    private void fail(RuntimeException cause) {
      failure = cause;
      wakeUps.release();
    }
  }

  private static final class Inbox {
    final String id;
    final Set<Waiter> waiters = new HashSet<>();

    /** This is the key of the latest call that was queued, and leads to the node. */
    volatile String key;

    Inbox(String id, String key) {
      this.id = id;
      this.key = key;
    }
  }

  final String name;
  private final Transport transport;
  private final Background background;
  private final AtomicLong lastNumber = new AtomicLong();
  private final Map<String, Waiter> byTag = new ConcurrentHashMap<>();
  private final Map<String, Inbox> byId = new HashMap<>();

  Inboxes(String owner, Transport transport, Background background) {
    name = owner.replaceAll("(?U)\\s", "_");
    this.transport = transport;
    this.background = background;
  }

  /** Comes before the first send, since a tag can be told before its reply has been handled. */
  Waiter register() {
    Waiter waiter = new Waiter(lastNumber.incrementAndGet());
    byTag.put(waiter.tag(), waiter);
    return waiter;
  }

  void unregister(Waiter waiter) {
    leave(waiter);
    waiter.resent.complete(true);
    byTag.remove(waiter.tag());
  }

  synchronized void join(Waiter waiter, String id, String key) {
    Inbox inbox = byId.get(id);
    if (inbox == null) {
      Inbox opened = new Inbox(id, key);
      byId.put(id, opened);
      background.run(() -> read(opened));
      inbox = opened;
    }
    inbox.key = key;
    inbox.waiters.add(waiter);
    waiter.inbox = inbox;
  }

  /** Also forgets earlier wake-ups, which the next send will answer. */
  synchronized void leave(Waiter waiter) {
    if (waiter.inbox != null) {
      waiter.inbox.waiters.remove(waiter);
      waiter.inbox = null;
    }
    waiter.wakeUps.drainPermits();
  }

  void endAllWaits() {
    byTag.values().forEach(waiter -> waiter.fail(UnavailableException.closed()));
  }

  private void read(Inbox inbox) {
    long cursor = 0;
    int failures = 0;
    List<Reply> tags;
    do {
      tags = List.of();
      try {
        WireCommand read =
            WireCommand.upkeep("RL.INBOX", inbox.key, inbox.id, cursor, Durations.word(READ));
        read.blocksFor = READ;
        read.patience = Transport.REPLY_GRACE;
        Reply reply = transport.call(read);
        if (reply.isNil()) {
          resend(inbox);
          return;
        }
        failures = 0;
        cursor = reply.at(0).number();
        tags = reply.at(1).items();
        tags.forEach(this::tell);
      } catch (UnavailableException outage) {
        pause(Retries.pauseAfter(failures++));
      } catch (RuntimeException denial) {
        drop(inbox).forEach(waiter -> waiter.fail(denial));
        return;
      }
      // A busy inbox is often empty for a moment, which is not worth a new reader.
    } while (!tags.isEmpty() || !dropIfEmpty(inbox));
  }

  private void tell(Reply tag) {
    Waiter waiter = byTag.get(tag.text());
    if (waiter != null) {
      waiter.isTold.set(true);
      waiter.wakeUps.release();
    }
  }

  private synchronized boolean dropIfEmpty(Inbox inbox) {
    return inbox.waiters.isEmpty() && byId.remove(inbox.id, inbox);
  }

  /** Gives the inbox's waiters, oldest first. */
  private synchronized List<Waiter> drop(Inbox inbox) {
    byId.remove(inbox.id);
    return inbox.waiters.stream()
        .sorted(Comparator.comparingLong(waiter -> waiter.number))
        .toList();
  }

  /** Calls that are sent together arrive in any order, so those at the head go one by one. */
  private void resend(Inbox inbox) {
    pause(PAUSE_AFTER_GONE);
    List<Waiter> waiters = drop(inbox);
    for (int start = 0; start < waiters.size(); ) {
      int end = Math.min(start + (start < RESENDS_AT_ONCE ? 1 : RESENDS_AT_ONCE), waiters.size());
      Background.isDoneWithin(wake(inbox, waiters.subList(start, end)), RESEND_PATIENCE);
      start = end;
    }
  }

  private synchronized CompletableFuture<?> wake(Inbox inbox, List<Waiter> batch) {
    List<CompletableFuture<?>> resends = new ArrayList<>();
    for (Waiter waiter : batch) {
      if (waiter.inbox == inbox) {
        waiter.resent = new CompletableFuture<>();
        resends.add(waiter.resent);
        waiter.wakeUps.release();
      }
    }
    return CompletableFuture.allOf(resends.toArray(CompletableFuture<?>[]::new));
  }

  private static void pause(Duration span) {
    Background.isDoneWithin(new CompletableFuture<>(), span);
  }
}
