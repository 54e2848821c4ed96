package redisrl.servlet;

import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** Keeps one set of limit fields on a response, also if inner code sets its own. */
final class LimitedResponse extends HttpServletResponseWrapper {
  private final Map<String, String> own = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
  private final Map<String, String> inner = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);

  LimitedResponse(HttpServletResponse response, Map<String, String> fields) {
    super(response);
    own.putAll(fields);
    show();
  }

  @Override
  public void setHeader(String name, @Nullable String value) {
    if (!isLimitField(name)) {
      super.setHeader(name, value);
      return;
    }
    if (value == null) {
      inner.remove(name);
    } else {
      inner.put(name, value);
    }
    show();
  }

  @Override
  public void addHeader(String name, String value) {
    if (isLimitField(name)) {
      setHeader(name, value);
    } else {
      super.addHeader(name, value);
    }
  }

  @Override
  public void setIntHeader(String name, int value) {
    setHeader(name, Integer.toString(value));
  }

  @Override
  public void addIntHeader(String name, int value) {
    addHeader(name, Integer.toString(value));
  }

  @Override
  public void setStatus(int status) {
    super.setStatus(status);
    if (!inner.isEmpty()) {
      show();
    }
  }

  @Override
  public void reset() {
    super.reset();
    inner.clear();
    show();
  }

  private static boolean isLimitField(String name) {
    return LimitFields.NAMES.stream().anyMatch(field -> field.equalsIgnoreCase(name));
  }

  private void show() {
    Map<String, String> chosen = isInnerChosen() ? inner : own;
    for (String name : LimitFields.NAMES) {
      if (chosen.containsKey(name) || containsHeader(name)) {
        super.setHeader(name, chosen.get(name));
      }
    }
  }

  /** The inner set stays if it explains a refusal, and else the strictest. */
  private boolean isInnerChosen() {
    if (own.isEmpty() || !inner.containsKey(LimitFields.REMAINING)) {
      return own.isEmpty();
    }
    int byRemaining =
        Long.compare(number(inner, LimitFields.REMAINING), number(own, LimitFields.REMAINING));
    boolean resetsLast = number(inner, LimitFields.RESET) >= number(own, LimitFields.RESET);
    return getStatus() == 429 || byRemaining < 0 || (byRemaining == 0 && resetsLast);
  }

  private static long number(Map<String, String> fields, String name) {
    String value = fields.getOrDefault(name, "").strip();
    return value.matches("[0-9]{1,18}") ? Long.parseLong(value) : Long.MAX_VALUE;
  }
}
