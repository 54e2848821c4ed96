"""How commands reach the server."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ._direct import Exchange, direct, is_cluster, with_its_nodes
from ._io import IO, Job, Send, Threads
from ._pool import FINISHING_COMMANDS, MAX_WAITING_CALLS, shares_of


@dataclass(frozen=True)
class Link:
    call: Send
    # Takes an `exchange`, and is not retried. One that waits needs one of the `waiting_connections`.
    call_direct: Send
    waiting_connections: Callable[[], threading.Semaphore]
    # The options of `call` that reach each primary, in an order that does not change.
    primaries: Callable[[], Job[list[dict[str, Any]]]]

    def off_the_loop(self) -> "Link":
        """A blocking client's link for async functions. Each kind of call has threads of its own."""
        starting, finishing, waiting = Threads(), Threads(), Threads(MAX_WAITING_CALLS)

        def threads_for(command: str) -> Threads:
            return finishing if command in FINISHING_COMMANDS else starting

        async def call(command: str, *words: object) -> Any:
            return await threads_for(command).run(self.call(command, *words))

        async def call_direct(command: str, *words: object, exchange: Exchange) -> Any:
            if not exchange.wait_s:
                return await threads_for(command).run(self.call_direct(command, *words, exchange=exchange))
            cancelled = threading.Event()
            job = self.call_direct(command, *words, exchange=replace(exchange, cancelled=cancelled))
            return await waiting.run(job, on_cancel=cancelled.set)

        return replace(self, call=call, call_direct=call_direct)


def link_to(client: Any, io: IO, execute: Send) -> Link:
    shares = shares_of(io, client)

    def in_turn(send: Send) -> Send:
        return lambda *words, **options: shares.get().send(send, *words, **options)

    async def primaries() -> list[dict[str, Any]]:
        if not is_cluster(client):
            return [{}]
        nodes = (await with_its_nodes(client)).get_primaries()
        return [{"target_nodes": node} for node in sorted(nodes, key=lambda node: node.name)]

    return Link(
        in_turn(execute),
        in_turn(direct(client, execute)),
        lambda: shares.get().waiting_connections,
        primaries,
    )
