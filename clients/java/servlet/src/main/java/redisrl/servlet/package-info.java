/** Servlet filters for limits and for Idempotency-Key, which behave as those of other languages. */
@NullMarked
package redisrl.servlet;

import org.jspecify.annotations.NullMarked;
