package redisrl.servlet;

import static java.nio.charset.StandardCharsets.US_ASCII;

import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import redisrl.LimitReply;
import redisrl.RefusedException;
import redisrl.Rule;
import redisrl.Status;

/**
 * An answer of the library's own. Its Retry-After and its limit fields are set before it is
 * written.
 *
 * @param detail a text for the client
 */
public record Refusal(int status, String detail) {
  /**
   * Writes the status and the body of a refusal, so that an API can keep its own format for errors.
   */
  @FunctionalInterface
  public interface Writer {
    /** Writes the response. */
    void write(HttpServletRequest request, HttpServletResponse response, Refusal refusal)
        throws IOException;
  }

  static final Writer AS_JSON = (request, response, refusal) -> refusal.writeTo(response);

  private static final Duration SOON = Duration.ofSeconds(1);

  /** Gives the answer to an outage. */
  public static Refusal unavailable() {
    return new Refusal(503, "The service cannot take this request now.");
  }

  /** Gives the answer to refused work, and sets its fields on the response. */
  public static Refusal prepare(HttpServletResponse response, RefusedException refused) {
    LimitReply reply = refused.reply();
    if (reply != null) {
      return prepare(response, refused.rules(), reply, false);
    }
    Status status = refused.status();
    if (status == Status.BUSY || status == Status.REPEAT) {
      setRetryAfter(response, status == Status.BUSY ? SOON : refused.retryAfter());
    }
    if (refused.kind() != RefusedException.Kind.REQUEST) {
      return new Refusal(refused.kind() == RefusedException.Kind.LOCK ? 429 : 409, status.word());
    }
    return switch (status) {
      case BUSY -> new Refusal(409, "A request with this Idempotency-Key is in progress.");
      case MISMATCH -> new Refusal(422, "This Idempotency-Key was used with another request.");
      default ->
          new Refusal(
              409,
              "A request with this Idempotency-Key was interrupted, and its outcome is not known.");
    };
  }

  static Refusal prepare(
      HttpServletResponse response, List<Rule> rules, LimitReply reply, boolean withDraftFields) {
    LimitFields fields = new LimitFields(rules, reply);
    response.setStatus(429);
    fields.byName(withDraftFields).forEach(response::setHeader);
    setRetryAfter(response, fields.retryAfter());
    return new Refusal(429, "Too many requests.");
  }

  private static void setRetryAfter(HttpServletResponse response, Duration wait) {
    if (!wait.isNegative()) {
      response.setHeader("Retry-After", Long.toString(LimitFields.seconds(wait)));
    }
  }

  /** Writes the status, and the body as JSON with the one field {@code detail}. */
  public void writeTo(HttpServletResponse response) throws IOException {
    byte[] body = ("{\"detail\": " + AsciiJson.of(detail) + "}").getBytes(US_ASCII);
    response.setStatus(status);
    response.setContentType("application/json");
    response.setContentLength(body.length);
    response.getOutputStream().write(body);
  }
}
