package redisrl.spring;

import java.util.List;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import redisrl.RedisRl;
import redisrl.WhenDown;

/** Makes a {@link RedisRl} on the application's own Redis settings. */
@AutoConfiguration
@EnableConfigurationProperties(RedisRlProperties.class)
@Import(WebConfiguration.class)
public final class RedisRlAutoConfiguration {
  @Bean
  @ConditionalOnMissingBean
  RedisRl redisRl(RedisConnectionFactory connections, RedisRlProperties settings) {
    WhenDown whenDown = settings.whenDown();
    if (whenDown == null) {
      throw new IllegalStateException(
          "set redis-rl.when-down to allow or refuse: it says whether limits pass while Redis is down");
    }
    if (!(connections instanceof LettuceConnectionFactory lettuce)) {
      throw new IllegalStateException(
          "redis-rl needs Lettuce, but the application has a " + connections.getClass().getName());
    }
    RedisRl.Builder builder = RedisRl.builder(lettuce::getRequiredNativeClient, whenDown);
    if (settings.replicas() != null) {
      builder.replicas(settings.replicas());
    }
    return builder
        .timeout(settings.timeout())
        .replicaTimeout(settings.replicaTimeout())
        .rememberRefusals(settings.rememberRefusals())
        .label(settings.label())
        .build();
  }

  @Bean
  Closer redisRlCloser(ConfigurableApplicationContext context, List<RedisRl> libraries) {
    return new Closer(context, libraries);
  }
}
