package redisrl;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redisrl.GrantRequest.Answer;

/** Sends rules, and applies the policy for outages. */
final class Limits {
  private static final Duration PAUSE_BETWEEN_WARNINGS = Duration.ofSeconds(1);

  /** A reply, with the receipt and the start of the leases if the call was a reservation. */
  record Decision(LimitReply reply, String receipt, long askedAtNs) {}

  private final Admission admission;
  private final WhenDown whenDown;
  private final @Nullable RememberedRefusals refusals;
  private volatile long nextWarningAtNs = System.nanoTime();

  Limits(Admission admission, WhenDown whenDown, boolean remembersRefusals) {
    this.admission = admission;
    this.whenDown = whenDown;
    refusals = remembersRefusals ? new RememberedRefusals() : null;
  }

  LimitReply limit(Rule given, CallOptions options) {
    Rule rule =
        given.longestWait().isZero() && !options.wait.isZero()
            ? given.waitUpTo(options.wait)
            : given;
    return charge(
        List.of(rule),
        rule.longestWait(),
        left -> rule.call(left).option("PRIORITY", options.priority));
  }

  LimitReply all(List<Rule> rules, CallOptions options) {
    return charge(
        rules,
        longestWait(rules, options),
        left -> combined(new WireCommand("RL.ALL"), rules, options, left));
  }

  private LimitReply charge(
      List<Rule> rules, Duration wait, Function<Duration, WireCommand> callWithin) {
    if (hasSlots(rules)) {
      throw new IllegalArgumentException("slots work only in a reservation");
    }
    Supplier<LimitReply> ask =
        () ->
            decide(rules, wait, left -> new GrantRequest(callWithin.apply(left), "", null)).reply();
    if (refusals == null || !wait.isZero() || rules.get(0).isPeek()) {
      return ask.get();
    }
    return refusals.recallOrAsk(callWithin.apply(wait), ask);
  }

  Decision reserve(
      Supplier<String> receipts,
      Duration ttl,
      List<Rule> rules,
      CallOptions options,
      boolean isBlock) {
    Map<String, Long> nothing = new LinkedHashMap<>();
    rules.forEach(rule -> nothing.put(rule.key(), 0L));
    // Work that goes ahead unchecked keeps whatever it was charged.
    boolean isUndoneInOutage = isBlock && (whenDown == WhenDown.REFUSE || hasSlots(rules));
    return decide(
        rules,
        longestWait(rules, options),
        left -> {
          String receipt = receipts.get();
          WireCommand call =
              combined(
                  new WireCommand("RL.RESERVE", receipt, Durations.word(ttl)),
                  rules,
                  options,
                  left);
          if (hasSlots(rules)) {
            String slot = rules.stream().filter(Rule::isSlots).findFirst().orElseThrow().key();
            call.takingLease(slot, receipt, rules.stream().anyMatch(Rule::isExclusive));
          }
          return new GrantRequest(
              call,
              receipt,
              new GrantRequest.Undo(settlement(receipt, nothing), ttl, isUndoneInOutage));
        });
  }

  static WireCommand settlement(String receipt, Map<String, Long> costs) {
    WireCommand call = WireCommand.upkeep("RL.SETTLE", receipt);
    costs.forEach((key, cost) -> Collections.addAll(call.words, key, cost));
    return call;
  }

  private static WireCommand combined(
      WireCommand call, List<Rule> rules, CallOptions options, Duration timeLeft) {
    rules.forEach(rule -> Collections.addAll(call.words, rule.key(), rule.text(timeLeft)));
    call.lastArgument = new ArrayList<>();
    return call.waitingUpTo(Durations.min(options.wait, timeLeft))
        .option("PRIORITY", options.priority);
  }

  private static Duration longestWait(List<Rule> rules, CallOptions options) {
    if (rules.isEmpty()) {
      throw new IllegalArgumentException("a call needs at least one rule");
    }
    return rules.stream().map(Rule::longestWait).reduce(options.wait, Durations::max);
  }

  private static boolean hasSlots(List<Rule> rules) {
    return rules.stream().anyMatch(Rule::isSlots);
  }

  /** In redis-cell's reply 1 means refused, and times are whole seconds. */
  LimitReply throttle(WireCommand call) {
    try {
      Reply reply = admission.ask(left -> new GrantRequest(call, "", null), Duration.ZERO).reply();
      boolean isAllowed = reply.at(0).number() == 0;
      Duration retryAfter = Duration.ofSeconds(isAllowed ? 0 : reply.at(3).number());
      return new LimitReply(
          isAllowed,
          reply.at(1).number(),
          reply.at(2).number(),
          retryAfter,
          Duration.ofSeconds(reply.at(4).number()),
          0,
          List.of(),
          false);
    } catch (UnavailableException failure) {
      return unchecked(failure);
    }
  }

  private Decision decide(
      List<Rule> rules, Duration wait, Function<Duration, GrantRequest> requestWithin) {
    try {
      Answer answer = admission.ask(requestWithin, wait);
      return new Decision(LimitReply.of(answer.reply()), answer.owner(), answer.askedAtNs());
    } catch (UnavailableException failure) {
      if (hasSlots(rules)) {
        throw failure;
      }
      return new Decision(unchecked(failure), "", 0);
    }
  }

  private LimitReply unchecked(UnavailableException failure) {
    if (!failure.isOutage() || whenDown == WhenDown.REFUSE) {
      throw failure;
    }
    if (Durations.hasPassed(nextWarningAtNs)) {
      nextWarningAtNs = Durations.deadlineNs(PAUSE_BETWEEN_WARNINGS);
      Background.LOG.log(Level.WARNING, "calls go through unchecked: " + failure.getMessage());
    }
    return LimitReply.UNCHECKED;
  }
}
