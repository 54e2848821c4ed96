"""How commands reach the server."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from redis import exceptions

from .._runtime.fork import PerProcess
from .._runtime.io import IO, Asyncio, Job, Send, Threads
from .batch import Batches
from .clients import is_cluster, lends_connections, rewrites_commands, with_its_nodes
from .direct import Exchange, direct
from .inbox import Inbox, Read
from .node import Node
from .pool import FINISHING_COMMANDS, has_one_connection
from .sender import Sender

CONFIRMING_THREADS = 32

_RETRIED_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterDownError,
    exceptions.SlotNotCoveredError,
)


@dataclass(frozen=True)
class Link:
    # All three take `is_resend`, for a call that goes out even in a known outage.
    call: Send
    # For a limiter's call that cannot wait.
    call_in_a_batch: Send
    # Takes an `exchange`, and is not retried.
    call_direct: Send
    # Whether a direct call takes a connection that an ordinary one could have taken.
    is_direct_alike: bool
    node_of: Callable[[object], Node]
    inbox: Callable[[], Inbox]
    read_inbox: Read
    # The options of `call` that reach each primary, in an order that does not change.
    primaries: Callable[[], Job[list[dict[str, Any]]]]

    def off_the_loop(self) -> "Link":
        """A blocking client's link for async functions. Each kind of call has threads of its own."""
        starting, finishing, confirming = Threads(), Threads(), Threads(CONFIRMING_THREADS)

        def threads_for(command: str) -> Threads:
            return finishing if command in FINISHING_COMMANDS else starting

        async def call(command: str, *words: object, **options: object) -> Any:
            return await threads_for(command).run(self.call(command, *words, **options))

        async def call_direct(command: str, *words: object, exchange: Exchange, **options: object) -> Any:
            threads = confirming if exchange.blocks_s else threads_for(command)
            return await threads.run(self.call_direct(command, *words, exchange=exchange, **options))

        return replace(self, call=call, call_in_a_batch=call, call_direct=call_direct)


def _ordinary(client: Any, io: IO) -> Send:
    """The client's own way to send a command, with its routing and its retries."""

    async def execute(*words: object, **options: object) -> Any:
        # Looked up for each call, so that a tracer that starts later sees it too.
        reply = client.execute_command(*words, **options)
        return await reply if isinstance(io, Asyncio) else reply

    async def on_a_cluster(command: str, *words: object, **options: object) -> Any:
        if command == "RL.SETTLE":
            # redis-py 6 would ask a node for the keys, and spoil those that are not UTF-8.
            # Naming the node turns its retries off, so an ordinary call follows a failure.
            with suppress(*_RETRIED_ERRORS):
                node = (await with_its_nodes(client)).get_node_from_key(words[0])
                return await execute(command, *words, **options, target_nodes=node)
        return await execute(command, *words, **options)

    return on_a_cluster if is_cluster(client) and not rewrites_commands(client) else execute


def link_to(client: Any, io: IO) -> Link:
    execute = _ordinary(client, io)
    sender = Sender(client, io, execute, direct(client, execute))

    async def primaries() -> list[dict[str, Any]]:
        if not is_cluster(client):
            return [{}]
        nodes = (await with_its_nodes(client)).get_primaries()
        return [{"target_nodes": node} for node in sorted(nodes, key=lambda node: node.name)]

    batched = execute
    # In a cluster, one pipeline would make a call wait for another call's node.
    if isinstance(io, Asyncio) and not is_cluster(client) and not rewrites_commands(client):
        batches = PerProcess(partial(Batches, client, io))
        batched = lambda *words, **options: batches.get().send(*words, **options)  # noqa: E731

    return Link(
        partial(sender.send, execute),
        partial(sender.send, batched),
        sender.send_direct,
        lends_connections(client) and not rewrites_commands(client) and not has_one_connection(client),
        sender.node_of,
        lambda: sender.shares.get().inbox,
        sender.read_inbox,
        primaries,
    )
