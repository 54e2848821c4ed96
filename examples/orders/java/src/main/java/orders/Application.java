package orders;

import static java.util.Objects.requireNonNullElse;

import jakarta.servlet.http.HttpServletRequest;
import java.time.Duration;
import java.util.List;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import redisrl.RedisRl;
import redisrl.Rule;
import redisrl.servlet.IdempotencyFilter;
import redisrl.servlet.RateLimitFilter;

/**
 * An orders API with a rate limit, an idempotent payment, a guarded export, a locked job and a
 * chat.
 */
@SpringBootApplication
public class Application {
  /** Serves until it is stopped. */
  public static void main(String[] arguments) {
    SpringApplication.run(Application.class, arguments);
  }

  /**
   * A real API would take this from its authentication. A stranger has no name, and so cannot pay.
   */
  static String caller(HttpServletRequest request) {
    return requireNonNullElse(request.getHeader("X-User"), "");
  }

  @Bean
  RateLimitFilter rateLimit(RedisRl rl) {
    return new RateLimitFilter(
        rl, request -> List.of(Rule.slide("rate:" + caller(request), 10, Duration.ofMinutes(1))));
  }

  @Bean
  IdempotencyFilter idempotency(RedisRl rl) {
    return new IdempotencyFilter(rl, Application::caller);
  }
}
