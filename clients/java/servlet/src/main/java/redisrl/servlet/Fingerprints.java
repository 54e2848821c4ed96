package redisrl.servlet;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.util.Objects.requireNonNullElse;

import jakarta.servlet.http.HttpServletRequest;
import java.io.ByteArrayOutputStream;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Tells a retry from another request, as every language's library does. */
final class Fingerprints {
  private static final Pattern BOUNDARY =
      Pattern.compile(
          "\\s*multipart/.*?;\\s*boundary\\s*=\\s*(?:\"([^\"]+)\"|([^;\\s\"]+))",
          Pattern.CASE_INSENSITIVE);

  private Fingerprints() {}

  static byte[] sha256(byte[] content) {
    try {
      return MessageDigest.getInstance("SHA-256").digest(content);
    } catch (NoSuchAlgorithmException impossible) {
      throw new AssertionError("every JVM has SHA-256", impossible);
    }
  }

  static @Nullable String boundaryOf(HttpServletRequest request) {
    Matcher found = BOUNDARY.matcher(requireNonNullElse(request.getContentType(), ""));
    return found.lookingAt() ? requireNonNullElse(found.group(1), found.group(2)) : null;
  }

  static byte[] of(HttpServletRequest request, byte[] body) {
    byte[] query = requireNonNullElse(request.getQueryString(), "").getBytes(ISO_8859_1);
    String boundary = boundaryOf(request);
    if (boundary == null) {
      return joined(query, body, "");
    }
    // Clients choose a new boundary for each try. A marker that no content can imitate takes its
    // place.
    String delimiter = "\r\n--" + boundary;
    String marked =
        ("\r\n" + new String(body, ISO_8859_1).replace("\0", "\0\1"))
            .replace(delimiter + "\r\n", "\0\2")
            .replace(delimiter + "--", "\0\3");
    return joined(query, marked.getBytes(ISO_8859_1), "multipart");
  }

  private static byte[] joined(byte[] query, byte[] body, String suffix) {
    ByteArrayOutputStream joined = new ByteArrayOutputStream();
    joined.writeBytes(sha256(query));
    joined.writeBytes(sha256(body));
    joined.writeBytes(suffix.getBytes(US_ASCII));
    return joined.toByteArray();
  }
}
