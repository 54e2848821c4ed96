"""A response, held back until it is stored."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from .._http.answers import Answer, as_bytes
from .._http.claimed import Claimed
from .._http.idempotency import IdempotencySettings
from .._http.stored import encode
from .._leases.claims import Once
from .._runtime.io import finish
from ._protocol import App, ClosingBody, Environ, StartResponse, close_body, status_code


@contextmanager
def _asking_for_a_plain_body(environ: Environ) -> Iterator[None]:
    """A plain body suits every retry. Middleware outside may look at the field afterwards."""
    accepted = environ.get("HTTP_ACCEPT_ENCODING")
    environ["HTTP_ACCEPT_ENCODING"] = "identity"
    try:
        yield
    finally:
        environ.pop("HTTP_ACCEPT_ENCODING", None)
        if accepted is not None:
            environ["HTTP_ACCEPT_ENCODING"] = accepted


class Recording:
    """Runs a claimed request, and finishes its claim before the client gets anything."""

    def __init__(
        self, once: Once, environ: Environ, start_response: StartResponse, settings: IdempotencySettings
    ) -> None:
        self._once, self._start_response, self._settings = once, start_response, settings
        self._environ = environ
        self._claimed = Claimed(once, environ, settings.retry_statuses)
        self._status = ""
        self._headers: list[tuple[str, str]] = []
        self._held = bytearray()
        self._is_started = False

    def run(self, app: App) -> Iterable[bytes]:
        body: Iterable[bytes] = ()
        try:
            try:
                with _asking_for_a_plain_body(self._environ):
                    body = app(self._environ, self._app_starts)
                    rest = self._hold_back(iter(body))
            except BaseException as error:
                finish(self._claimed.finish(type(error)))
                raise
            finish(self._claimed.finish(None))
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
        self._claimed.status = status_code(status)
        return self._held.extend

    def _hold_back(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Gives what is left of a response that will not be stored."""
        while self._claimed.is_to_be_stored and len(self._held) <= self._settings.max_response_bytes:
            if (chunk := next(chunks, None)) is None:
                answer = Answer(status_code(self._status), as_bytes(self._headers), bytes(self._held))
                self._once.result = encode(answer)
                return iter(())
            self._held += chunk
        return chunks

    def _chunks(self, rest: Iterator[bytes]) -> Iterator[bytes]:
        yield bytes(self._held)
        yield from rest
