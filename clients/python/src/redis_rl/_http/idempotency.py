"""Whether a request with an Idempotency-Key runs, or is answered without running."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from .._arguments import Name, as_sent
from .._client.clients import Blocks
from .._durations import Duration
from .._errors import LeaseLost, RequestRefused, Unavailable
from .._leases.claims import ErrorTypes, Once
from .._names import cut
from .answers import Answer, HttpRefusal
from .fingerprint import fingerprint_of
from .refusals import NO_CALLER, NOT_KEPT, refusal_for
from .stored import decode

MAX_TOKEN_BYTES = 255
MAX_NOTE_BYTES = 1_024


@dataclass(frozen=True)
class Request:
    # The scope or the environ, for the user's `fingerprint`.
    native: Any
    caller: str | None
    method: str
    path: str
    token: bytes
    query: bytes
    content_type: bytes
    body: bytes

    @property
    def note(self) -> bytes:
        """It leaves out the caller, which may be a secret."""
        start, end = f"{self.method} ".encode(), f" {self.token.decode('latin-1')}".encode()
        path = cut(self.path.encode(errors="replace"), MAX_NOTE_BYTES - len(start) - len(end))
        return start + path.encode() + end


@dataclass(eq=False, kw_only=True)
class IdempotencySettings:
    ttl: Duration = "1d"
    lease: Duration = 30
    wait: Duration = 0
    takeover: bool = False
    release_on: ErrorTypes = ()
    fingerprint: Callable[[Any, bytes], Name] | None = None
    methods: Collection[str] = ("POST", "PUT", "PATCH", "DELETE")
    retry_statuses: Collection[int] = (429,)
    prefix: str = "idem:"
    max_request_bytes: int = 8 << 20
    max_response_bytes: int = 8 << 20
    required: bool = False

    def _token_of(self, values: Iterable[bytes]) -> bytes | HttpRefusal | None:
        """Takes the values of the Idempotency-Key header, and gives None if the request may go without."""
        # The header's standard form is in quotes, and most clients leave them out.
        if not (tokens := {value.strip(b'"') for value in values}):
            return HttpRefusal(400, "This request needs an Idempotency-Key.") if self.required else None
        token = tokens.pop()
        if tokens or not 1 <= len(token) <= MAX_TOKEN_BYTES:
            return HttpRefusal(400, f"Idempotency-Key must be one value of 1 to {MAX_TOKEN_BYTES} bytes.")
        return token

    def _too_large(self) -> HttpRefusal:
        return HttpRefusal(413, f"The request's body must be at most {self.max_request_bytes} bytes.")

    async def _claim_or_answer(self, rl: Blocks, request: Request) -> Once | Answer | HttpRefusal:
        # All who have no name would get each other's responses.
        if request.caller is None or request.caller == "":
            return NO_CALLER
        if not isinstance(request.caller, str):
            raise TypeError(f"caller must give text, not a {type(request.caller).__qualname__}")
        names = json.dumps([request.caller, request.method, request.path, request.token.decode("latin-1")])
        if self.fingerprint:
            fingerprint = hashlib.sha256(as_sent(self.fingerprint(request.native, request.body))).digest()
        else:
            fingerprint = fingerprint_of(request.query, request.content_type, request.body)
        once = rl.once(
            self.prefix + hashlib.sha256(names.encode()).hexdigest(),
            self.ttl,
            fingerprint=fingerprint,
            lease=self.lease,
            wait=self.wait,
            takeover=self.takeover,
            release_on=self.release_on,
            note=request.note,
        )
        try:
            if await once._start():
                return once
        except (RequestRefused, Unavailable, LeaseLost) as error:
            return refusal_for(error)
        if once.result is None or (stored := decode(once.result)) is None:
            return NOT_KEPT
        return stored._replace(headers=[*stored.headers, (b"idempotent-replayed", b"true")])
