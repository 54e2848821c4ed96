"""Whether a request with an Idempotency-Key runs, or is answered without running."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from .._arguments import Name, as_sent
from .._claims import ErrorTypes, Once
from .._client import Blocks
from .._durations import Duration
from .._errors import LeaseLost, RequestRefused, Unavailable
from .answers import Answer, problem
from .fingerprint import fingerprints
from .refusals import NOT_KEPT, answer_to
from .stored import decode

MAX_TOKEN_BYTES = 255


def token_of(values: Iterable[bytes]) -> bytes | Answer | None:
    """Takes the values of the Idempotency-Key header, and gives None if there is none."""
    # The header's standard form is in quotes, and most clients leave them out.
    if not (tokens := {value.strip(b'"') for value in values}):
        return None
    token = tokens.pop()
    if tokens or not 1 <= len(token) <= MAX_TOKEN_BYTES:
        return problem(400, f"Idempotency-Key must be one value of 1 to {MAX_TOKEN_BYTES} bytes.")
    return token


@dataclass(frozen=True)
class Request:
    # The scope or the environ, for the user's `fingerprint`.
    native: Any
    caller: str
    method: str
    path: str
    token: bytes
    query: bytes
    content_type: bytes
    body: bytes


@dataclass(eq=False, kw_only=True)
class IdempotencySettings:
    ttl: Duration = "1d"
    lease: Duration = 30
    wait: Duration = 0
    takeover: bool = True
    keep_claim_on: ErrorTypes = ()
    fingerprint: Callable[[Any, bytes], Name] | None = None
    methods: Collection[str] = ("POST", "PUT", "PATCH", "DELETE")
    retry_statuses: Collection[int] = (429, 503)
    prefix: str = "idem:"
    max_request_bytes: int = 8 << 20
    max_response_bytes: int = 8 << 20

    def _too_large(self) -> Answer:
        return problem(413, f"The request's body must be at most {self.max_request_bytes} bytes.")

    async def _claim_or_answer(self, rl: Blocks, request: Request) -> Once | Answer:
        names = json.dumps([request.caller, request.method, request.path, request.token.decode("latin-1")])
        key = self.prefix + hashlib.sha256(names.encode()).hexdigest()
        if self.fingerprint:
            to_try = [hashlib.sha256(as_sent(self.fingerprint(request.native, request.body))).digest()]
        else:
            to_try = fingerprints(request.query, request.content_type, request.body)
        try:
            once = await self._claim(rl, key, *to_try)
        except (RequestRefused, Unavailable, LeaseLost) as error:
            return answer_to(error)
        if once:
            return once
        if once.result is None:
            return NOT_KEPT
        status, headers, body = decode(once.result)
        return Answer(status, [*headers, (b"idempotent-replayed", b"true")], body)

    async def _claim(self, rl: Blocks, key: str, fingerprint: bytes, *earlier_fingerprints: bytes) -> Once:
        once = rl.once(
            key,
            self.ttl,
            fingerprint=fingerprint,
            lease=self.lease,
            wait=self.wait,
            takeover=self.takeover,
            keep_claim_on=self.keep_claim_on,
        )
        try:
            return await once._start()
        except RequestRefused as refusal:
            if refusal.reply.status != "mismatch" or not earlier_fingerprints:
                raise
        return await self._claim(rl, key, *earlier_fingerprints)
