"""A response, held back until it is stored."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._http.answers import Answer, as_bytes
from .._http.idempotency import IdempotencySettings
from .._http.on_the_request import CLAIM_KEY, RequestClaim
from .._http.stored import encode
from .._http.turned_away import watch_for_turning_away
from .._leases.claims import Once, OutcomeUnknown
from .._runtime.io import finish
from ._caught_errors import caught_errors
from ._protocol import App, ClosingBody, Environ, StartResponse, close_body, status_code


class Recording:
    """Runs a claimed request, and finishes its claim before the client gets anything."""

    def __init__(
        self, once: Once, environ: Environ, start_response: StartResponse, settings: IdempotencySettings
    ) -> None:
        self._once, self._start_response, self._settings = once, start_response, settings
        self._environ = environ
        self._claim = environ[CLAIM_KEY] = RequestClaim(once.reply.status, once.reply.attempt)
        self._turned_away = watch_for_turning_away(environ)
        self._status = ""
        self._headers: list[tuple[str, str]] = []
        self._held = bytearray()
        self._is_started = False

    def run(self, app: App) -> Iterable[bytes]:
        errors = caught_errors(self._environ)
        body: Iterable[bytes] = ()
        try:
            try:
                body = app(self._environ, self._app_starts)
                rest = self._hold_back(iter(body))
            except BaseException as error:
                self._finish(error)
                raise
            self._finish(errors[0] if errors else self._ending())
            self._is_started = True
            self._start_response(self._status, self._headers)
        except BaseException:
            close_body(body)
            raise
        return ClosingBody(self._chunks(rest), lambda: close_body(body))

    def _app_starts(
        self, status: str, headers: list[tuple[str, str]], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        # The app would take back a response that it has begun.
        if exc_info and (self._held or self._is_started):
            raise exc_info[1].with_traceback(exc_info[2])
        self._status, self._headers = status, headers
        return self._held.extend

    def _ending(self) -> Exception | None:
        if not self._status:
            return None
        return self._settings._ending_of(status_code(self._status), self._claim, self._turned_away)

    def _hold_back(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Gives what is left of a response that will not be stored."""
        while not self._ending() and len(self._held) <= self._settings.max_response_bytes:
            if (chunk := next(chunks, None)) is None:
                answer = Answer(status_code(self._status), as_bytes(self._headers), bytes(self._held))
                self._once.result = encode(answer)
                return iter(())
            self._held += chunk
        return chunks

    def _finish(self, error: BaseException | None) -> None:
        # No error that comes with a 503 shows that the handler has stopped.
        if self._claim.is_kept or isinstance(self._ending(), OutcomeUnknown):
            error = OutcomeUnknown()
        finish(self._once._leave(None if error is None else type(error), error))

    def _chunks(self, rest: Iterator[bytes]) -> Iterator[bytes]:
        yield bytes(self._held)
        yield from rest
