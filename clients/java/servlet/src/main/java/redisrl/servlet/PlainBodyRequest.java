package redisrl.servlet;

import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A request that accepts no coding, since a plain body suits every retry. */
final class PlainBodyRequest extends HttpServletRequestWrapper {
  private static final String NAME = "Accept-Encoding";
  private static final String PLAIN = "identity";

  PlainBodyRequest(HttpServletRequest request) {
    super(request);
  }

  @Override
  public @Nullable String getHeader(String name) {
    return NAME.equalsIgnoreCase(name) ? PLAIN : super.getHeader(name);
  }

  @Override
  public Enumeration<String> getHeaders(String name) {
    return NAME.equalsIgnoreCase(name)
        ? Collections.enumeration(List.of(PLAIN))
        : super.getHeaders(name);
  }

  @Override
  public Enumeration<String> getHeaderNames() {
    List<String> names = Collections.list(super.getHeaderNames());
    if (super.getHeader(NAME) == null) {
      names.add(NAME);
    }
    return Collections.enumeration(names);
  }
}
