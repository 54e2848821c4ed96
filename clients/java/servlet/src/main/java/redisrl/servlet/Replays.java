package redisrl.servlet;

import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.HashSet;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Answers a duplicate with what was committed for the first request. */
final class Replays {
  /** Stored lines of these go beside those of outer filters, and not in their place. */
  private static final Set<String> CUMULATIVE = Set.of("set-cookie", "vary");

  /** These describe the first response's connection, and the container writes its own. */
  private static final Set<String> FRAMING =
      Set.of("content-length", "transfer-encoding", "connection");

  private Replays() {}

  /** Gives the refusal to send if there is nothing that this request can be given. */
  static @Nullable Refusal send(byte @Nullable [] result, HttpServletResponse response)
      throws IOException {
    StoredResponse stored = result == null ? null : StoredResponse.decode(result);
    if (stored == null) {
      return new Refusal(410, "This request has been carried out, but its response was not kept.");
    }
    response.setStatus(stored.status());
    Set<String> seen = new HashSet<>(CUMULATIVE);
    for (StoredResponse.Header line : stored.headers()) {
      if (FRAMING.contains(line.name())) {
        continue;
      }
      if (seen.add(line.name())) {
        response.setHeader(line.name(), line.value());
      } else {
        response.addHeader(line.name(), line.value());
      }
    }
    response.setHeader("Idempotent-Replayed", "true");
    response.setContentLength(stored.body().length);
    response.getOutputStream().write(stored.body());
    return null;
  }
}
