package redisrl;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A reply of the module. What is missing reads as 0 or as empty, and so as a refusal. */
record Reply(@Nullable Object value) {
  boolean isNil() {
    return value == null;
  }

  long number() {
    return value instanceof Long number ? number : 0;
  }

  Duration duration() {
    return Duration.ofMillis(number());
  }

  byte @Nullable [] bytes() {
    return value instanceof byte[] bytes ? bytes : null;
  }

  String text() {
    return value instanceof byte[] bytes ? new String(bytes, UTF_8) : "";
  }

  Reply at(int index) {
    return new Reply(value instanceof List<?> list && index < list.size() ? list.get(index) : null);
  }

  List<Reply> items() {
    return value instanceof List<?> list ? list.stream().map(Reply::new).toList() : List.of();
  }

  boolean isAllowed() {
    return at(0).number() == 1;
  }

  boolean isQueued() {
    return at(1).text().equals("queued");
  }

  /** Collects a reply as lists, numbers and bytes. A map becomes a flat list, as under RESP2. */
  static final class Output extends CommandOutput<byte[], byte[], Reply> {
    private record OpenList(List<@Nullable Object> items, int length) {}

    private final Deque<OpenList> open = new ArrayDeque<>(2);

    Output() {
      super(ByteArrayCodec.INSTANCE, new Reply(null));
    }

    @Override
    public void set(@Nullable ByteBuffer bytes) {
      add(bytes == null ? null : codec.decodeValue(bytes));
    }

    @Override
    public void set(long number) {
      add(number);
    }

    @Override
    public void multi(int length) {
      List<@Nullable Object> items = new ArrayList<>(Math.max(length, 0));
      add(length < 0 ? null : items);
      if (length > 0) {
        open.push(new OpenList(items, length));
      }
    }

    private void add(@Nullable Object value) {
      OpenList parent = open.peek();
      if (parent == null) {
        output = new Reply(value);
        return;
      }
      parent.items().add(value);
      if (parent.items().size() == parent.length()) {
        open.pop();
      }
    }
  }
}
