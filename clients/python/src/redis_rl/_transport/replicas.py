"""Having replicas confirm a grant or a commit."""

import time

from .._arguments import Name
from .._errors import NotReplicated
from .calls import Words
from .direct import Exchange
from .link import Link

COUNT_REMEMBERED_FOR_S = 2


class Replicas:
    def __init__(self, link: Link, wanted: int | None, timeout_ms: int) -> None:
        """Without `wanted`, one replica confirms if the node has any."""
        self._link, self._wanted, self._timeout_ms = link, wanted, timeout_ms

    async def needed(self, key: Name, is_exclusive: bool, is_commit: bool = False) -> int:
        if self._wanted is not None or not is_exclusive:
            return self._wanted or 0
        node = self._link.node_of(key)
        is_stale = time.monotonic() > node.replicas_known_until
        # A commit must not queue behind new calls to ask, so any earlier answer serves it.
        if node.has_replicas is None or (is_stale and not is_commit):
            node.has_replicas = await self._link.call("RL.REPLICAS", key, is_resend=is_commit) > 0
            node.replicas_known_until = time.monotonic() + COUNT_REMEMBERED_FOR_S
        return int(node.has_replicas)

    async def confirm(self, repeat: Words, needed: int) -> None:
        """Raises NotReplicated, or the error of Redis.

        `repeat` is a call that succeeds only where the write stands, and changes nothing there. Redis's WAIT
        then covers that write, because the two share a connection.
        """
        node, queued_at = self._link.node_of(repeat[1]), time.monotonic()

        def wait_command() -> list[Words]:
            # Those who queued behind a replica that has fallen silent must not each wait for it in turn.
            return [("WAIT", needed, 1 if node.fell_short_at > queued_at else self._timeout_ms)]

        exchange = Exchange(wait_command, blocks_s=self._timeout_ms / 1_000)
        try:
            (stands, confirmations), _ = await self._link.call_direct(*repeat, exchange=exchange)
            if not stands:
                raise NotReplicated("the node that has the key now does not know of the call")
            if confirmations < needed:
                node.fell_short_at = time.monotonic()
                raise NotReplicated(f"{confirmations} of {needed} replicas confirmed the call in time")
        except Exception:
            node.replicas_known_until = 0
            raise
