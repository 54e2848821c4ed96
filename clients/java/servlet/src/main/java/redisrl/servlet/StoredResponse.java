package redisrl.servlet;

import static java.nio.charset.StandardCharsets.US_ASCII;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** A response as every language's library stores it: a line of JSON, and then the body. */
@SuppressWarnings("ArrayRecordComponent")
record StoredResponse(int status, List<Header> headers, byte[] body) {
  /** One header line, with its name in lower case. */
  record Header(String name, String value) {}

  private static final String VERSION = "1";
  private static final JsonFactory JSON = new JsonFactory();

  byte[] encode() {
    String pairs =
        headers.stream()
            .map(line -> AsciiJson.list(line.name(), line.value()))
            .collect(Collectors.joining(", "));
    byte[] head =
        ("{\"version\": "
                + VERSION
                + ", \"status\": "
                + status
                + ", \"headers\": ["
                + pairs
                + "]}\n")
            .getBytes(US_ASCII);
    return ByteBuffer.allocate(head.length + body.length).put(head).put(body).array();
  }

  /** Gives null for any other result, such as one that an operator has committed. */
  static @Nullable StoredResponse decode(byte[] stored) {
    int headBytes =
        IntStream.range(0, stored.length)
            .filter(index -> stored[index] == '\n')
            .findFirst()
            .orElse(0);
    String version = null;
    int status = 0;
    List<Header> headers = null;
    try (JsonParser json = JSON.createParser(stored, 0, headBytes)) {
      if (json.nextToken() != JsonToken.START_OBJECT) {
        return null;
      }
      for (String name = json.nextFieldName(); name != null; name = json.nextFieldName()) {
        boolean isInteger = json.nextToken() == JsonToken.VALUE_NUMBER_INT;
        switch (name) {
          case "version" -> version = isInteger ? json.getText() : null;
          case "status" -> status = isInteger ? json.getIntValue() : 0;
          case "headers" -> headers = headersIn(json);
          default -> {}
        }
        json.skipChildren();
      }
    } catch (IOException notOurJson) {
      headers = null;
    }
    if (version != null && !version.equals(VERSION)) {
      throw new IllegalStateException(
          "the stored response has version "
              + version
              + ", and this library reads only "
              + VERSION);
    }
    if (version == null || headers == null || status < 200 || status > 999) {
      return null;
    }
    return new StoredResponse(
        status, headers, Arrays.copyOfRange(stored, headBytes + 1, stored.length));
  }

  private static List<Header> headersIn(JsonParser json) throws IOException {
    List<Header> headers = new ArrayList<>();
    while (json.nextToken() == JsonToken.START_ARRAY) {
      String name = json.nextTextValue();
      String value = json.nextTextValue();
      if (name == null || value == null || json.nextToken() != JsonToken.END_ARRAY) {
        throw new IOException("a header is not a pair of strings");
      }
      headers.add(new Header(name.toLowerCase(Locale.ROOT), value));
    }
    if (json.currentToken() != JsonToken.END_ARRAY) {
      throw new IOException("the headers are not a list of pairs");
    }
    return headers;
  }
}
