package redisrl;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The settings of a claim on a request. */
public final class RequestOptions {
  Duration lease = Durations.DEFAULT_LEASE;
  Duration wait = Duration.ZERO;
  List<Class<? extends Throwable>> keepClaimOn = List.of();
  private byte @Nullable [] fingerprint;
  private boolean allowsTakeover = true;
  private @Nullable String note;

  /** Starts with no fingerprint, and no wait. */
  public RequestOptions() {}

  /**
   * Sets a hash of the request, of up to 1,024 bytes, so that its key cannot be used for another.
   */
  public RequestOptions fingerprint(byte[] fingerprint) {
    this.fingerprint = fingerprint.clone();
    return this;
  }

  /** Sets the fingerprint as text. */
  public RequestOptions fingerprint(String fingerprint) {
    return fingerprint(fingerprint.getBytes(UTF_8));
  }

  /** Sets how long the claim outlives a dead worker. The default is 30 s. */
  public RequestOptions lease(Duration lease) {
    this.lease = lease;
    return this;
  }

  /** Sets how long to wait for an owner that is still working. */
  public RequestOptions waitUpTo(Duration longest) {
    wait = Durations.asWait(longest);
    return this;
  }

  /** With false, a retry after a lapsed lease hears {@link Status#UNKNOWN} and does not run. */
  public RequestOptions takeover(boolean isAllowed) {
    allowsTakeover = isAllowed;
    return this;
  }

  /** Sets up to 1,024 bytes that RL.INFO shows while the claim is open. */
  public RequestOptions note(String note) {
    this.note = note;
    return this;
  }

  /** Names further failures after which the work may have happened, so that they keep the claim. */
  public RequestOptions keepClaimOn(List<Class<? extends Throwable>> failures) {
    keepClaimOn = List.copyOf(failures);
    return this;
  }

  Call withoutOwner(String key, Duration ttl) {
    return new Call("RL.IDEM", key, Durations.word(ttl)).option("FINGERPRINT", fingerprint);
  }

  Ask ask(String key, Duration ttl, String owner, Duration timeLeft, boolean isBlock) {
    Call call =
        withoutOwner(key, ttl).option("OWNER", owner).option("LEASE", Durations.word(lease));
    call.flag("NOTAKEOVER", !allowsTakeover).option("NOTE", note).waitingUpTo(timeLeft);
    call.isDurable = true;
    return new Ask(call, owner, new Ask.Undo(Lease.release(key, owner, null), lease, isBlock));
  }
}
