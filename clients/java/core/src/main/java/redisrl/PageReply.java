package redisrl;

import java.time.Duration;

/**
 * The answer of RL.PAGE.
 *
 * @param allowed the page may be served
 * @param status why, or why not
 * @param page it counts from 1
 * @param nextOffset the lowest row that has not been served
 * @param retryAfter negative if waiting cannot help
 * @param resetAfter the time until the window ends
 */
public record PageReply(
    boolean allowed,
    Status status,
    long page,
    long nextOffset,
    Duration retryAfter,
    Duration resetAfter) {
  static PageReply of(Reply reply) {
    return new PageReply(
        reply.isAllowed(),
        Status.of(reply.at(1).text()),
        reply.at(2).number(),
        reply.at(3).number(),
        reply.at(4).duration(),
        reply.at(5).duration());
  }
}
