package redisrl.servlet;

import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import java.util.zip.GZIPInputStream;
import java.util.zip.InflaterInputStream;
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
  static @Nullable Refusal send(
      byte @Nullable [] result, HttpServletRequest request, HttpServletResponse response)
      throws IOException {
    StoredResponse stored = result == null ? null : StoredResponse.decode(result);
    if (stored == null) {
      return new Refusal(410, "This request has been carried out, but its response was not kept.");
    }
    List<String> codings =
        items(
            stored.headers().stream()
                .filter(line -> line.name().equals("content-encoding"))
                .map(StoredResponse.Header::value));
    List<String> accepted = items(Collections.list(request.getHeaders("Accept-Encoding")).stream());
    List<String> toUndo =
        codings.stream().allMatch(coding -> accepts(accepted, coding)) ? List.of() : codings;
    long sizeBytes;
    // The body is decoded twice, since it may be a thousand times larger than what was stored.
    try (InputStream body = decoded(stored.body(), toUndo)) {
      sizeBytes = body.transferTo(OutputStream.nullOutputStream());
    } catch (IOException undecodable) {
      return new Refusal(
          406,
          "This request has been carried out, but its response is in a coding that this request does not accept.");
    }
    response.setStatus(stored.status());
    Set<String> seen = new HashSet<>(CUMULATIVE);
    for (StoredResponse.Header line : stored.headers()) {
      if (FRAMING.contains(line.name())
          || (line.name().equals("content-encoding") && !toUndo.isEmpty())) {
        continue;
      }
      if (seen.add(line.name())) {
        response.setHeader(line.name(), line.value());
      } else {
        response.addHeader(line.name(), line.value());
      }
    }
    response.setHeader("Idempotent-Replayed", "true");
    response.setContentLengthLong(sizeBytes);
    try (InputStream body = decoded(stored.body(), toUndo)) {
      body.transferTo(response.getOutputStream());
    }
    return null;
  }

  /** Splits a header's lines at their commas, and gives each coding under its one name. */
  private static List<String> items(Stream<String> lines) {
    return lines
        .flatMap(Pattern.compile(",")::splitAsStream)
        .map(item -> item.toLowerCase(Locale.ROOT).replaceAll("\\s", "").replace("x-gzip", "gzip"))
        .filter(item -> !item.isEmpty() && !item.equals("identity"))
        .toList();
  }

  private static boolean accepts(List<String> accepted, String coding) {
    for (String name : List.of(coding, "*")) {
      for (String item : accepted) {
        if (item.equals(name) || item.startsWith(name + ";")) {
          return !item.matches(".*;q=0(\\.0*)?");
        }
      }
    }
    return false;
  }

  private static InputStream decoded(byte[] body, List<String> codings) throws IOException {
    InputStream stream = new ByteArrayInputStream(body);
    for (int index = codings.size() - 1; index >= 0 && body.length > 0; index--) {
      stream =
          switch (codings.get(index)) {
            case "gzip" -> new GZIPInputStream(stream);
            case "deflate" -> new InflaterInputStream(stream);
            default -> throw new IOException("the JDK cannot decode this coding");
          };
    }
    return stream;
  }
}
