package redisrl;

import static java.util.Objects.requireNonNullElse;

import java.time.Duration;
import java.util.List;
import java.util.Map;

/** A lock that this thread holds. Close it to release it. */
public final class HeldLock extends Held implements AutoCloseable {
  private static final Duration DEFAULT_WAIT = Duration.ofSeconds(30);

  /** A thread that holds a key enters it again as the same owner. */
  record Holder(Thread thread, String key) {}

  private final Lease lease;
  private final String id;
  private final long fence;
  private final Runnable forget;

  private HeldLock(Core core, Lease lease, String id, long fence, Runnable forget) {
    super(core, List.of(lease));
    this.lease = lease;
    this.id = id;
    this.fence = fence;
    this.forget = forget;
  }

  static HeldLock take(Core core, Map<Holder, String> owners, String key, LockOptions options) {
    Holder holder = new Holder(Thread.currentThread(), key);
    String outer = owners.get(holder);
    String id = core.names().newOwner();
    String owner = requireNonNullElse(outer, id);
    Ask.Answer answer =
        core.asker()
            .ask(
                left -> options.ask(key, owner, id, left, true),
                requireNonNullElse(options.wait, DEFAULT_WAIT));
    LockReply reply = LockReply.of(answer.reply());
    if (!reply.allowed()) {
      throw new RefusedException(RefusedException.Kind.LOCK, key, Status.BUSY, reply.retryAfter());
    }
    Lease lease = new Lease(core, key, owner, options.lease);
    HeldLock lock = new HeldLock(core, lease, id, reply.fence(), () -> owners.remove(holder, id));
    lock.start(answer.askedAtNs(), () -> lease.giveBack(id));
    owners.putIfAbsent(holder, owner);
    return lock;
  }

  /** Gives a number that is higher for each new holder. Pass it to whatever the lock guards. */
  public long fence() {
    return fence;
  }

  /**
   * Releases the lock, also if the thread is interrupted.
   *
   * @throws LeaseLostException if the lease ended before this
   */
  @Override
  public void close() {
    if (end()) {
      forget.run();
      if (!lease.giveBack(id)) {
        throw new LeaseLostException(lease.key);
      }
    }
  }
}
