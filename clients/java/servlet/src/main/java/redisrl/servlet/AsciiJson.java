package redisrl.servlet;

import java.util.HexFormat;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Writes strings to the byte as the other languages do, which no usual JSON encoder does. */
final class AsciiJson {
  private AsciiJson() {}

  static String of(String text) {
    StringBuilder json = new StringBuilder("\"");
    for (int index = 0; index < text.length(); index++) {
      char letter = text.charAt(index);
      int special = "\"\\\b\t\n\f\r".indexOf(letter);
      if (special >= 0) {
        json.append('\\').append("\"\\btnfr".charAt(special));
      } else if (letter >= ' ' && letter <= '~') {
        json.append(letter);
      } else {
        json.append("\\u").append(HexFormat.of().toHexDigits(letter));
      }
    }
    return json.append('"').toString();
  }

  static String list(String... texts) {
    return Stream.of(texts).map(AsciiJson::of).collect(Collectors.joining(", ", "[", "]"));
  }
}
