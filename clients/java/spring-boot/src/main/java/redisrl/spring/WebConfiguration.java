package redisrl.spring;

import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.web.servlet.FilterRegistrationBean;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;
import redisrl.RefusedException;
import redisrl.UnavailableException;
import redisrl.servlet.IdempotencyFilter;
import redisrl.servlet.RateLimitFilter;
import redisrl.servlet.Refusal;

/**
 * Puts the application's filters in their places, and turns refusals and outages into responses.
 */
@Configuration(proxyBeanMethods = false)
@ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
final class WebConfiguration {
  // Spring Security's filters have the order -100, so these two know the user.
  private static final int LIMIT_ORDER = 10;
  private static final int IDEMPOTENCY_ORDER = 20;

  @Bean
  @ConditionalOnSingleCandidate(RateLimitFilter.class)
  FilterRegistrationBean<RateLimitFilter> redisRlLimitRegistration(RateLimitFilter filter) {
    return registration(filter, LIMIT_ORDER);
  }

  @Bean
  @ConditionalOnSingleCandidate(IdempotencyFilter.class)
  FilterRegistrationBean<IdempotencyFilter> redisRlIdempotencyRegistration(
      IdempotencyFilter filter) {
    return registration(filter, IDEMPOTENCY_ORDER);
  }

  private static <F extends Filter> FilterRegistrationBean<F> registration(F filter, int order) {
    FilterRegistrationBean<F> registration = new FilterRegistrationBean<>(filter);
    registration.setOrder(order);
    registration.setDispatcherTypes(
        DispatcherType.REQUEST, DispatcherType.FORWARD, DispatcherType.ASYNC, DispatcherType.ERROR);
    return registration;
  }

  /** The application's own handlers come before these. */
  @ControllerAdvice
  static final class Answers {
    @ExceptionHandler
    void refused(RefusedException refused, HttpServletResponse response) throws IOException {
      Refusal.prepare(response, refused).writeTo(response);
    }

    @ExceptionHandler(UnavailableException.class)
    void unavailable(HttpServletResponse response) throws IOException {
      Refusal.unavailable().writeTo(response);
    }
  }
}
