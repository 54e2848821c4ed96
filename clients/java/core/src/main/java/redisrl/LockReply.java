package redisrl;

import java.time.Duration;

/**
 * The answer of RL.LOCK.
 *
 * @param allowed the owner holds the lock
 * @param fence higher for each new holder of the key
 * @param holds how many holds the owner has
 * @param lease what is left of the lease
 * @param retryAfter after a refusal, the time until enough leases end; negative if waiting cannot
 *     help
 */
public record LockReply(
    boolean allowed, long fence, long holds, Duration lease, Duration retryAfter) {
  static LockReply of(Reply reply) {
    Duration span = reply.at(3).duration();
    return reply.isAllowed()
        ? new LockReply(true, reply.at(1).number(), reply.at(2).number(), span, Duration.ZERO)
        : new LockReply(false, 0, 0, Duration.ZERO, span);
  }
}
