"""A response, held back until it is stored."""

import asyncio

from .._http.answers import Answer
from .._http.claimed import Claimed
from .._http.idempotency import IdempotencySettings
from .._http.stored import encode
from .._leases.claims import Once
from ._protocol import App, Message, Receive, Scope, Send

# These send a body that the middleware never sees, and so cannot store.
FILE_MESSAGES = ("http.response.pathsend", "http.response.zerocopysend")


def _snapshot(message: Message) -> Message:
    """An app may reuse a message or a buffer once it is sent, and its headers may be read only once."""
    kept = dict(message)
    if "headers" in kept:
        kept["headers"] = [(bytes(name), bytes(value)) for name, value in kept["headers"]]
    if "body" in kept:
        kept["body"] = bytes(kept["body"])
    return kept


class Recording:
    """Runs a claimed request. Until the claim is finished the app is cut off from its client,
    whose going away is the very case that the stored response is for."""

    def __init__(
        self,
        once: Once,
        scope: Scope,
        request_body: bytes,
        receive: Receive,
        send: Send,
        settings: IdempotencySettings,
    ) -> None:
        self._once, self._receive, self._send = once, receive, send
        self._scope, self._settings = scope, settings
        self._claimed = Claimed(once, scope, settings.retry_statuses)
        self._outer_headers = scope["headers"]
        self._request: list[Message] = [{"type": "http.request", "body": request_body, "more_body": False}]
        self._held: list[Message] = []
        self._held_bytes = 0
        self._start: Message = {}
        self._finished = asyncio.Event()

    async def run(self, app: App) -> None:
        # The scope is not copied, since outer middleware reads what the app puts there, such as its route.
        if extensions := self._scope.get("extensions"):
            # These would let the app send a response in ways that cannot be stored.
            self._scope["extensions"] = {
                name: on for name, on in extensions.items() if not name.startswith("http.response.")
            }
        # A plain body suits every retry.
        others = (header for header in self._outer_headers if header[0].lower() != b"accept-encoding")
        self._scope["headers"] = [*others, (b"accept-encoding", b"identity")]
        try:
            await app(self._scope, self._app_receives, self._app_sends)
        except BaseException as error:
            await self._finish(type(error))
            raise
        await self._finish()

    async def _app_receives(self) -> Message:
        if self._request:
            return self._request.pop()
        await self._finished.wait()
        return await self._receive()

    async def _app_sends(self, message: Message) -> None:
        if self._finished.is_set():
            return await self._send(message)
        self._held.append(message := _snapshot(message))
        self._held_bytes += len(message.get("body", b""))
        if message["type"] == "http.response.start":
            self._start = message
            self._claimed.status = message["status"]
            if not self._claimed.is_to_be_stored:
                await self._finish()
        elif self._held_bytes > self._settings.max_response_bytes or message["type"] in FILE_MESSAGES:
            await self._finish()
        elif message["type"] == "http.response.body" and not message.get("more_body"):
            body = b"".join(part.get("body", b"") for part in self._held)
            self._once.result = encode(Answer(self._start["status"], self._start.get("headers", []), body))
            await self._finish()

    async def _finish(self, error_type: type[BaseException] | None = None) -> None:
        if self._finished.is_set():
            return
        self._finished.set()
        self._scope["headers"] = self._outer_headers
        await self._claimed.finish(error_type)
        # Half a response would keep the framework from sending its 500.
        if not error_type:
            for message in self._held:
                await self._send(message)
