"""Whether a request with an Idempotency-Key runs, or is answered without running."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from .._arguments import Name, as_sent
from .._client.clients import Blocks
from .._durations import Duration
from .._errors import LeaseLost, ModuleTooOld, RequestRefused, Unavailable
from .._leases.claims import ErrorTypes, NothingDone, Once, OutcomeUnknown
from .._names import cut
from .answers import Answer, HttpRefusal
from .codings import in_an_accepted_coding
from .fingerprint import fingerprints
from .on_the_request import RequestClaim
from .refusals import NOT_ACCEPTED, NOT_KEPT, refusal_for
from .stored import decode
from .turned_away import TurnedAway

MAX_TOKEN_BYTES = 255
MAX_NOTE_BYTES = 1_024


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
    accept_encoding: bytes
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
    takeover: bool = True
    keep_claim_on: ErrorTypes = ()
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

    def _ending_of(
        self, status: int, claim: RequestClaim, turned_away: TurnedAway
    ) -> NothingDone | OutcomeUnknown | None:
        """How a response with this status ends its claim, or None if it is to be stored."""
        if claim.is_kept:
            return OutcomeUnknown()
        if status in self.retry_statuses or turned_away.status in (*self.retry_statuses, 503):
            return NothingDone()
        # A timeout wrapper sends 503 while the handler runs on.
        return OutcomeUnknown() if status == 503 else None

    async def _claim_or_answer(self, rl: Blocks, request: Request) -> Once | Answer | HttpRefusal:
        names = json.dumps([request.caller, request.method, request.path, request.token.decode("latin-1")])
        key = self.prefix + hashlib.sha256(names.encode()).hexdigest()
        if self.fingerprint:
            to_try = [hashlib.sha256(as_sent(self.fingerprint(request.native, request.body))).digest()]
        else:
            to_try = fingerprints(request.query, request.content_type, request.body)
        try:
            once = await self._claim(rl, key, to_try, request.note)
        except (RequestRefused, Unavailable, LeaseLost) as error:
            return refusal_for(error)
        if once:
            return once
        if once.result is None or (stored := decode(once.result)) is None:
            return NOT_KEPT
        if (replay := in_an_accepted_coding(stored, request.accept_encoding)) is None:
            return NOT_ACCEPTED
        return replay._replace(headers=[*replay.headers, (b"idempotent-replayed", b"true")])

    async def _claim(self, rl: Blocks, key: str, to_try: list[bytes], note: bytes | None) -> Once:
        fingerprint, *earlier_fingerprints = to_try
        once = rl.once(
            key,
            self.ttl,
            fingerprint=fingerprint,
            lease=self.lease,
            wait=self.wait,
            takeover=self.takeover,
            keep_claim_on=self.keep_claim_on,
            note=note,
        )
        try:
            return await once._start()
        except ModuleTooOld:
            # The user has not asked for the note, so an older server must serve the request without it.
            if note is None:
                raise
            return await self._claim(rl, key, to_try, None)
        except RequestRefused as refusal:
            if refusal.reply.status != "mismatch" or not earlier_fingerprints:
                raise
        return await self._claim(rl, key, earlier_fingerprints, note)
