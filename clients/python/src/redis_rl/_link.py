"""How commands reach the server."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._io import IO, Send, in_threads
from ._pool import shares_of
from ._single_try import single_try


@dataclass(frozen=True)
class Link:
    call: Send
    # For a call that blocks on the server. It takes one of the `waiting_connections`, and is not retried.
    call_blocking: Send
    waiting_connections: Callable[[], threading.Semaphore]

    def off_the_loop(self) -> "Link":
        """A blocking client's link for async functions. Their waits poll, so that none holds a thread."""
        call = in_threads(self.call)
        return Link(call, call, lambda: threading.Semaphore(0))


def link_to(client: Any, io: IO, execute: Send) -> Link:
    shares = shares_of(io, client)

    def in_turn(send: Send) -> Send:
        return lambda *words: shares.get().send(send, *words)

    return Link(
        in_turn(execute), in_turn(single_try(client, execute)), lambda: shares.get().waiting_connections
    )
