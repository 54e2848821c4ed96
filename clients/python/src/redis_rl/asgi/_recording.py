"""A response, held back until it is stored, and its stored form."""

import asyncio
import json
from collections.abc import Collection

from .._claims import Once
from ._http import App, Header, Message, Receive, Scope, Send

FORMAT_VERSION = 1
# These send a body that the middleware never sees, and so cannot store.
FILE_MESSAGES = ("http.response.pathsend", "http.response.zerocopysend")


def encode(status: int, headers: list[Header], body: bytes) -> bytes:
    """A line of JSON, then the body as it is."""
    texts = [[name.decode("latin-1"), value.decode("latin-1")] for name, value in headers]
    return json.dumps({"version": FORMAT_VERSION, "status": status, "headers": texts}).encode() + b"\n" + body


def decode(stored: bytes) -> tuple[int, list[Header], bytes]:
    line, _, body = stored.partition(b"\n")
    head = json.loads(line)
    if head["version"] != FORMAT_VERSION:
        raise ValueError("the response was stored by a newer version of redis-rl")
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in head["headers"]]
    return head["status"], headers, body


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
        request_body: bytes,
        receive: Receive,
        send: Send,
        most_bytes: int,
        retry_statuses: Collection[int],
    ) -> None:
        self._once, self._receive, self._send = once, receive, send
        self._most_bytes, self._retry_statuses = most_bytes, retry_statuses
        self._request: list[Message] = [{"type": "http.request", "body": request_body, "more_body": False}]
        self._held: list[Message] = []
        self._held_bytes = 0
        self._start: Message = {}
        self._finished = asyncio.Event()

    async def run(self, app: App, scope: Scope) -> None:
        try:
            # Extensions would let the app send a response in ways that cannot be stored.
            extensions = {
                name: on
                for name, on in (scope.get("extensions") or {}).items()
                if not name.startswith("http.response.")
            }
            await app({**scope, "extensions": extensions}, self._app_receives, self._app_sends)
        except BaseException as error:
            # Half a response would keep the framework from sending its 500.
            await self._finish(type(error), is_answer=self._once.result is not None)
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
            if message["status"] in self._retry_statuses:
                await self._finish(Exception)
        elif self._held_bytes > self._most_bytes or message["type"] in FILE_MESSAGES:
            await self._finish()
        elif message["type"] == "http.response.body" and not message.get("more_body"):
            body = b"".join(part.get("body", b"") for part in self._held)
            self._once.result = encode(self._start["status"], self._start.get("headers", []), body)
            # A framework sends a 500 and then raises. After any other response, only background tasks can.
            if self._start["status"] != 500:
                await self._finish()

    async def _finish(self, error_type: type[BaseException] | None = None, is_answer: bool = True) -> None:
        """`is_answer` says whether the client gets what has been held back."""
        if self._finished.is_set():
            return
        self._finished.set()
        await self._once.__aexit__(error_type)
        if is_answer:
            for message in self._held:
                await self._send(message)
