"""The little of WSGI that both middlewares need."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from http.client import responses
from typing import Any

from .._http.answers import Answer, HttpRefusal, as_bytes, as_json, as_text, with_the_fields_of

Environ = dict[str, Any]
StartResponse = Callable[..., Callable[[bytes], object]]
App = Callable[[Environ, StartResponse], Iterable[bytes]]
OnRefusal = Callable[[Environ, HttpRefusal], App] | None


def raw(environ: Environ, name: str) -> bytes:
    """WSGI gives each byte of a request as one character."""
    return str(environ.get(name, "")).encode("latin-1")


def status_code(status_line: str) -> int:
    return int(status_line[:3])


def respond(start_response: StartResponse, answer: Answer) -> list[bytes]:
    start_response(f"{answer.status} {responses.get(answer.status, 'Unknown')}", as_text(answer.headers))
    return [answer.body]


def refuse(
    on_refusal: OnRefusal, refusal: HttpRefusal, environ: Environ, start_response: StartResponse
) -> Iterable[bytes]:
    def start_with_fields(status: str, headers: list[tuple[str, str]], *exc_info: Any) -> Any:
        return start_response(status, as_text(with_the_fields_of(refusal, as_bytes(headers))), *exc_info)

    if on_refusal:
        return on_refusal(environ, refusal)(environ, start_with_fields)
    return respond(start_response, as_json(refusal))


def close_body(body: Iterable[bytes]) -> None:
    if hasattr(body, "close"):
        body.close()


@dataclass
class ClosingBody:
    """A generator would not do: closing one that has not started runs none of its code."""

    chunks: Iterable[bytes]
    close: Callable[[], object]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.chunks)
