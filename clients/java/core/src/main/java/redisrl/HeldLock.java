package redisrl;

import static java.util.Objects.requireNonNullElse;

import java.time.Duration;
import java.util.List;

/** A lock that is held. Close it, from any thread, to release it. */
public final class HeldLock extends Held implements AutoCloseable {
  private static final Duration DEFAULT_WAIT = Duration.ofSeconds(30);

  private final Lease lease;
  private final String id;
  private final long fence;

  private HeldLock(SharedParts parts, Lease lease, String id, long fence) {
    super(parts, List.of(lease));
    this.lease = lease;
    this.id = id;
    this.fence = fence;
  }

  static HeldLock take(SharedParts parts, String key, LockOptions options) {
    if (options.outer != null && !options.outer.lease.key.equals(key)) {
      throw new IllegalArgumentException("reenter must be a lock on the same key");
    }
    // The owner of a lock that has ended would let in everybody who has that lock.
    HeldLock outer = options.outer != null && options.outer.lease.isHeld() ? options.outer : null;
    String id = parts.names().newOwner();
    String owner = outer == null ? id : outer.lease.owner;
    GrantRequest.Answer answer =
        parts
            .admission()
            .ask(
                left -> options.toRequest(key, owner, id, left, true),
                requireNonNullElse(options.wait, DEFAULT_WAIT));
    LockReply reply = LockReply.of(answer.reply());
    if (!reply.allowed()) {
      throw new RefusedException(RefusedException.Kind.LOCK, key, Status.BUSY, reply.retryAfter());
    }
    Lease lease = new Lease(parts, key, owner, options.lease);
    HeldLock lock = new HeldLock(parts, lease, id, reply.fence());
    lock.start(answer.askedAtNs(), () -> lease.giveBack(id));
    // The outer hold had lapsed, and its renewals would now succeed again on this new one.
    if (outer != null && outer.fence != lock.fence) {
      outer.lease.lose();
    }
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
    if (end() && !lease.giveBack(id)) {
      throw new LeaseLostException(lease.key);
    }
  }
}
