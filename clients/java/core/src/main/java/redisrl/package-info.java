/**
 * Rate limits, locks and idempotent requests on the Redis module redis-rl. Start at {@link
 * redisrl.RedisRl}.
 */
@NullMarked
package redisrl;

import org.jspecify.annotations.NullMarked;
