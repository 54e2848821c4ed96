"""A response, held back until it is stored."""

import asyncio

from .._http.answers import Answer
from .._http.idempotency import IdempotencySettings
from .._http.on_the_request import CLAIM_KEY, RequestClaim
from .._http.stored import encode
from .._http.turned_away import watch_for_turning_away
from .._leases.claims import Once, OutcomeUnknown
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
        self._claim = scope[CLAIM_KEY] = RequestClaim(once.reply.status, once.reply.attempt)
        self._turned_away = watch_for_turning_away(scope)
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
        try:
            await app(self._scope, self._app_receives, self._app_sends)
        except BaseException as error:
            # Half a response would keep the framework from sending its 500.
            await self._finish(error, is_answer=self._once.result is not None)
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
            if ending := self._settings._ending_of(message["status"], self._claim, self._turned_away):
                await self._finish(ending)
        elif self._held_bytes > self._settings.max_response_bytes or message["type"] in FILE_MESSAGES:
            await self._finish()
        elif message["type"] == "http.response.body" and not message.get("more_body"):
            body = b"".join(part.get("body", b"") for part in self._held)
            self._once.result = encode(Answer(self._start["status"], self._start.get("headers", []), body))
            # A framework sends a 500 and then raises. After any other response, only background tasks can.
            if self._start["status"] != 500:
                await self._finish()

    async def _finish(self, error: BaseException | None = None, is_answer: bool = True) -> None:
        """`is_answer` says whether the client gets what has been held back."""
        if self._finished.is_set():
            return
        self._finished.set()
        if self._claim.is_kept:
            error = OutcomeUnknown()
        await self._once._leave(None if error is None else type(error), error)
        if is_answer:
            for message in self._held:
                await self._send(message)
