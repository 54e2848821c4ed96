"""429 and the fields that tell a client of its limits."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._client.clients import RL, AsyncRL
from .._http.answers import HttpRefusal, as_bytes, as_text, body_length
from .._http.limit_fields import with_the_strictest
from .._http.rate_limit import Admission, RateLimitSettings
from .._http.turned_away import note_turning_away
from .._rule import Rules
from .._runtime.io import finish
from ._protocol import App, ClosingBody, Environ, OnRefusal, StartResponse, close_body, refuse, status_code


@dataclass(eq=False)
class RateLimitMiddleware(RateLimitSettings):
    """Lets a request reach `app` only if `rl` allows all its rules.

    `rules` takes the environ, and maps each key to its rule. With no rules the request passes.
    `shown` takes a key, and gives its rule's name for clients, or None to hide it. By default all are shown.
    `ietf_fields` adds RateLimit and RateLimit-Policy to the X-RateLimit fields.
    `reserve_for` makes each request a reservation with that `ttl`, which its handler gets from
    `reservation_of`.
    `on_refusal` takes the environ and an `HttpRefusal`, and gives the WSGI app that answers, such as a
    Response of Flask. By default the body is {"detail": "TEXT"}.
    """

    app: App
    rl: RL
    rules: Callable[[Environ], Rules]
    _: KW_ONLY
    on_refusal: OnRefusal = None

    def __post_init__(self) -> None:
        if isinstance(self.rl, AsyncRL):
            raise TypeError("WSGI middleware takes an RL")

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if _is_cors_preflight(environ) or not (rules := self.rules(environ)):
            return self.app(environ, start_response)
        admission = finish(self._admit(self.rl._commands, rules, environ))
        if isinstance(admission, HttpRefusal):
            note_turning_away(environ, admission.status)
            return refuse(self.on_refusal, admission, environ, start_response)
        return _Admitted(admission, start_response).run(self.app, environ)


class _Admitted:
    """Adds the fields to a response, and ends its reservation before the last byte."""

    def __init__(self, admission: Admission, start_response: StartResponse) -> None:
        self._admission, self._start_response = admission, start_response
        self._bytes_left = math.inf

    def run(self, app: App, environ: Environ) -> Iterable[bytes]:
        try:
            body = app(environ, self._start_with_fields)
        except BaseException:
            finish(self._admission.end())
            raise
        if self._admission.reservation is None:
            return body
        return ClosingBody(self._chunks(body), lambda: self._close(body))

    def _start_with_fields(self, status: str, headers: list[tuple[str, str]], *exc_info: Any) -> Any:
        theirs = as_bytes(headers)
        self._bytes_left = body_length(status_code(status), theirs)
        merged = with_the_strictest(status_code(status), theirs, self._admission.fields)
        return self._start_response(status, as_text(merged), *exc_info)

    def _chunks(self, body: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in body:
            self._bytes_left -= len(chunk)
            if self._bytes_left <= 0:
                # Any later, and the client's next request could find its own reservation still standing.
                finish(self._admission.end())
            yield chunk
        finish(self._admission.end())

    def _close(self, body: Iterable[bytes]) -> None:
        try:
            close_body(body)
        finally:
            finish(self._admission.end())


def _is_cors_preflight(environ: Environ) -> bool:
    has_its_headers = "HTTP_ORIGIN" in environ and "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in environ
    return environ["REQUEST_METHOD"] == "OPTIONS" and has_its_headers
