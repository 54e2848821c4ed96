package redisrl;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * The answer of RL.IDEM.
 *
 * @param allowed the caller is to do the work
 * @param status how the request stands
 * @param attempt it counts from 1
 * @param retryAfter negative if waiting cannot help
 * @param result what was committed, or null if nothing was
 */
@SuppressWarnings("ArrayRecordComponent")
public record IdemReply(
    boolean allowed, Status status, long attempt, Duration retryAfter, byte @Nullable [] result) {
  static IdemReply of(Reply reply) {
    return new IdemReply(
        reply.isAllowed(),
        Status.of(reply.at(1).text()),
        reply.at(2).number(),
        reply.at(3).duration(),
        reply.at(4).bytes());
  }
}
