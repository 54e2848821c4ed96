package redisrl;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.Command;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** One command, and how it must travel. It is not changed once it has been sent. */
final class Call {
  final String command;
  final List<Object> words;

  /** RL.ALL and RL.RESERVE have their options in one last argument. For others this is null. */
  @Nullable List<String> lastArgument;

  /** Renewals, commits and the like never queue behind new calls, and are sent in any outage. */
  boolean isUpkeep;

  /** Replicas confirm it, if the user has asked for that. */
  boolean isDurable;

  /** The server may take so long on purpose, so the call needs a connection to itself. */
  Duration blocksFor = Duration.ZERO;

  /** A reply that is later than this counts as lost, whatever the client's timeout is. */
  Duration patience = Durations.LONGEST;

  Call(String command, Object... words) {
    this.command = command;
    this.words = new ArrayList<>(Arrays.asList(words));
  }

  static Call upkeep(String command, Object... words) {
    Call call = new Call(command, words);
    call.isUpkeep = true;
    return call;
  }

  String key() {
    return (String) words.get(0);
  }

  Call flag(String name, boolean isSet) {
    if (isSet) {
      words.add(name);
    }
    return this;
  }

  /** Adds nothing if the value is null. */
  Call option(String name, @Nullable Object value) {
    if (value != null && lastArgument != null) {
      lastArgument.add(name + " " + value);
    } else if (value != null) {
      Collections.addAll(words, name, value);
    }
    return this;
  }

  Call waitingUpTo(Duration wait) {
    return option("WAIT", wait.isZero() ? null : Durations.word(wait));
  }

  Call inInbox(String name, String tag) {
    Call copy = new Call(command, words.toArray());
    copy.isDurable = isDurable;
    if (lastArgument == null) {
      Collections.addAll(copy.words, "INBOX", name, tag);
    } else {
      copy.lastArgument = new ArrayList<>(lastArgument);
      copy.option("INBOX", name + " " + tag);
    }
    return copy;
  }

  boolean hasLastArgument() {
    return lastArgument != null && !lastArgument.isEmpty();
  }

  Command<byte[], byte[], Reply> toCommand() {
    CommandArgs<byte[], byte[]> arguments = new CommandArgs<>(ByteArrayCodec.INSTANCE);
    for (Object word : words) {
      arguments.add(word instanceof byte[] bytes ? bytes : word.toString().getBytes(UTF_8));
    }
    if (lastArgument != null && !lastArgument.isEmpty()) {
      arguments.add(String.join(" ", lastArgument).getBytes(UTF_8));
    }
    return new Command<>(new Keyword(command), new Reply.Output(), arguments);
  }

  private record Keyword(String name) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return name.getBytes(UTF_8);
    }

    @Override
    public String toString() {
      return name;
    }
  }
}
