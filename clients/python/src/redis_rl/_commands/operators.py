"""The commands that ban, override and look inside."""

from collections import Counter
from typing import Any

from .._arguments import Count, Name, options, whole
from .._durations import Duration
from .._durations import duration as duration_word
from .._replies import ScanReply
from .._transport.caller import Caller

DEFAULT_TOP_COUNT = 10


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def _fields(reply: Any) -> dict[str, Any]:
    """A map of RL.INFO, which under RESP2 is a flat list."""
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return {name.decode(): _field(name, value) for name, value in pairs}


def _field(name: bytes, value: Any) -> Any:
    # Under RESP2 only its name tells a map from a list of maps.
    if name == b"override":
        return _fields(value)
    if isinstance(value, list):
        return [_fields(item) for item in value]
    return _text(value) if isinstance(value, bytes) else value


class OperatorCommands(Caller):
    async def ban(self, key: Name, duration: Duration) -> int:
        """RL.BAN: the limiter or lock `key` refuses new calls for `duration`. Gives the ban's ms left."""
        return int(await self._call("RL.BAN", key, duration_word(duration)))

    async def unban(self, key: Name) -> bool:
        """RL.UNBAN: lifts the ban of `key`. False if it had none."""
        return bool(await self._call("RL.UNBAN", key))

    async def override(self, key: Name, limit: Count, duration: Duration) -> None:
        """RL.OVERRIDE: for `duration`, every call on `key` uses `limit` in place of its own."""
        await self._call("RL.OVERRIDE", key, whole(limit), duration_word(duration))

    async def end_override(self, key: Name) -> bool:
        """RL.OVERRIDE ... OFF: ends the override of `key`. False if it had none."""
        return bool(await self._call("RL.OVERRIDE", key, "OFF"))

    async def info(self, key: Name) -> dict[str, Any] | None:
        """RL.INFO: what `key` holds, for people."""
        reply = await self._call("RL.INFO", key)
        return None if reply is None else _fields(reply)

    async def top(
        self, count: int = DEFAULT_TOP_COUNT, *, shadow: bool = False, match: Name | None = None
    ) -> list[tuple[str, int]]:
        """RL.TOP: the `count` keys that were refused most of late, on all primaries, with their refusals.

        `shadow` lists what shadow limits would have refused instead.
        `match` is a pattern for the names.
        """
        refusals: Counter[str] = Counter()
        words = options(COUNT=count, SHADOW=shadow, MATCH=match)
        for node in await self._link.primaries():
            for key, number in await self._call("RL.TOP", *words, **node):
                refusals[_text(key)] += number
        return refusals.most_common(count)

    async def scan(
        self,
        cursor: int = 0,
        *,
        match: Name | None = None,
        count: int | None = None,
        kind: str | None = None,
        status: str | None = None,
    ) -> ScanReply:
        """RL.SCAN: some of the module's keys, with what `info` gives for each. It walks all primaries.

        `cursor` is 0 at first, and then that of the last reply, until that is 0 again.
        `match` is a pattern for the names, and `count` about how many keys to look at.
        `kind` and `status` must equal those fields of `info`. The status "overridden" finds the keys with an
        override instead, and "waited" those with waiters.
        """
        nodes = await self._link.primaries()
        # One number holds both the node's own cursor and which node that is.
        node_cursor, position = divmod(cursor, len(nodes))
        extra = options(MATCH=match, COUNT=count, KIND=kind, STATUS=status)
        next_cursor, found = await self._call("RL.SCAN", node_cursor, *extra, **nodes[position])
        cursor = int(next_cursor) * len(nodes) + position if int(next_cursor) else (position + 1) % len(nodes)
        return ScanReply(cursor, {_text(key): _fields(fields) for key, fields in found})

    async def help(self, command: str | None = None) -> list[str]:
        """RL.HELP: lines that list the commands, or that explain `command`."""
        node, *_ = await self._link.primaries()
        return list(map(_text, await self._call("RL.HELP", *([command] if command else []), **node)))
