package redisrl;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The module did not let the work start. */
public final class RefusedException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** What was asked for. */
  public enum Kind {
    LOCK,
    REQUEST,
    PAGE,
    RESERVATION
  }

  private final Kind kind;
  private final String key;
  private final Status status;
  private final Duration retryAfter;
  private final transient List<Rule> rules;
  private final transient @Nullable LimitReply reply;

  RefusedException(Kind kind, String key, Status status, Duration retryAfter) {
    this(kind, key, status, retryAfter, List.of(), null);
  }

  private RefusedException(
      Kind kind,
      String key,
      Status status,
      Duration retryAfter,
      List<Rule> rules,
      @Nullable LimitReply reply) {
    super(Names.quoted(key) + " has refused: " + status.word());
    this.kind = kind;
    this.key = key;
    this.status = status;
    this.retryAfter = retryAfter;
    this.rules = rules;
    this.reply = reply;
  }

  static RefusedException ofReservation(List<Rule> rules, LimitReply reply) {
    Rule deciding = rules.get(0);
    for (int index = 0; index < reply.rules().size(); index++) {
      LimitReply own = reply.rules().get(index);
      if (!own.allowed() && own.retryAfter().equals(reply.retryAfter())) {
        deciding = rules.get(index);
        break;
      }
    }
    Status status = deciding.isSlots() ? Status.BUSY : Status.LIMITED;
    return new RefusedException(
        Kind.RESERVATION, deciding.key(), status, reply.retryAfter(), rules, reply);
  }

  /** Gives what was asked for. */
  public Kind kind() {
    return kind;
  }

  /** Gives the key that refused. */
  public String key() {
    return key;
  }

  /** Gives the status of a request or a page, or else {@code BUSY} or {@code LIMITED}. */
  public Status status() {
    return status;
  }

  /** Gives the time until a retry may pass, which is negative if waiting cannot help. */
  public Duration retryAfter() {
    return retryAfter;
  }

  /** Gives the rules of a reservation, and otherwise none. */
  public List<Rule> rules() {
    return rules;
  }

  /** Gives the reply to a reservation, and otherwise null. */
  public @Nullable LimitReply reply() {
    return reply;
  }
}
