package redisrl.suite;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.function.IntConsumer;

/** One line of input, and the events that answer it. */
record Step(JsonObject fields) {
  private static final Gson JSON = new Gson();

  boolean has(String name) {
    return fields.has(name);
  }

  String text(String name) {
    return fields.get(name).getAsString();
  }

  int number(String name) {
    return fields.get(name).getAsInt();
  }

  boolean flag(String name) {
    return fields.get(name).getAsBoolean();
  }

  Duration span(String name) {
    return Duration.ofMillis(has(name) ? number(name) : 0);
  }

  void ifNumber(String name, IntConsumer use) {
    if (has(name)) {
      use.accept(number(name));
    }
  }

  void report(String event, Map<String, ?> details) {
    Map<String, Object> line = new HashMap<>(details);
    line.put("id", number("id"));
    line.put("event", event);
    byte[] bytes = (JSON.toJson(line) + "\n").getBytes(UTF_8);
    System.out.write(bytes, 0, bytes.length);
    System.out.flush();
  }
}
