package redisrl.servlet;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.http.HttpServletRequest;
import java.net.URLDecoder;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.util.HexFormat;
import java.util.Locale;

/** What names a request in Redis. It is the same in every language's library, to the byte. */
record RequestNames(String method, String path, String token) {
  private static final int MOST_NOTE_BYTES = 1024;

  static RequestNames of(HttpServletRequest request, String token) {
    // The URI is as it was sent, and a plus sign is no space there.
    String escaped =
        request.getRequestURI().replace("+", "%2B").replaceAll("%(?!\\p{XDigit}{2})", "%25");
    return new RequestNames(
        request.getMethod().toUpperCase(Locale.ROOT), URLDecoder.decode(escaped, UTF_8), token);
  }

  String key(String prefix, String caller) {
    return prefix
        + HexFormat.of()
            .formatHex(
                Fingerprints.sha256(
                    AsciiJson.list(caller, method, path, token).getBytes(US_ASCII)));
  }

  /**
   * Tells a person which request a key stands for. It leaves out the caller, which may be a secret.
   */
  String note() {
    int roomBytes = MOST_NOTE_BYTES - (method + "  " + token).getBytes(UTF_8).length;
    CharBuffer letters = CharBuffer.wrap(path);
    UTF_8.newEncoder().encode(letters, ByteBuffer.allocate(Math.max(roomBytes, 0)), true);
    return method + " " + path.substring(0, letters.position()) + " " + token;
  }
}
