/** Spring Boot's auto-configuration of redis-rl. */
@NullMarked
package redisrl.spring;

import org.jspecify.annotations.NullMarked;
