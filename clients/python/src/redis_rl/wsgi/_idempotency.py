"""The Idempotency-Key header."""

import io
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass

from .._client.clients import RL, AsyncRL
from .._http.answers import Answer, HttpRefusal
from .._http.idempotency import IdempotencySettings, Request
from .._runtime.io import finish
from ._protocol import App, Environ, OnRefusal, StartResponse, raw, refuse, respond
from ._recording import Recording


def _with_the_body(environ: Environ, body: bytes) -> Environ:
    environ["wsgi.input"] = io.BytesIO(body)
    environ.pop("HTTP_TRANSFER_ENCODING", None)
    if body:
        environ["CONTENT_LENGTH"] = str(len(body))
    return environ


@dataclass(eq=False)
class IdempotencyMiddleware(IdempotencySettings):
    """Runs `app` once for each Idempotency-Key, and gives duplicates the response that `rl` has stored.

    `caller` takes the environ and names who sent the request, so that nobody gets another's response.
    If it gives None or empty text, the request gets 400.
    `ttl` is how long a response is kept, under a key that starts with `prefix`.
    `lease`, `wait`, `takeover` and `release_on` are as in `RL.once`. An error that the framework turns into a
    response never gets here, and that response is stored.
    `fingerprint` takes the environ and the body, and gives what a retry must have in common with the first
    request. By default that is the query and the body.
    `methods` are those that it acts on.
    `retry_statuses` say "nothing was done; try again", and so free the key. A 503 that is not among them
    is not stored, and keeps the claim, since the handler may still be running.
    `max_request_bytes` bounds a request's body. A body above `max_response_bytes` is sent but not kept.
    `required` answers 400 to a request with one of the `methods` that has no Idempotency-Key.
    `on_refusal` takes the environ and an `HttpRefusal`, and gives the WSGI app that answers, such as a
    Response of Flask. By default the body is {"detail": "TEXT"}.
    """

    app: App
    rl: RL
    caller: Callable[[Environ], str | None]
    _: KW_ONLY
    on_refusal: OnRefusal = None

    def __post_init__(self) -> None:
        if isinstance(self.rl, AsyncRL):
            raise TypeError("WSGI middleware takes an RL")

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        values = [raw(environ, "HTTP_IDEMPOTENCY_KEY")] if "HTTP_IDEMPOTENCY_KEY" in environ else []
        if environ["REQUEST_METHOD"] not in self.methods or (token := self._token_of(values)) is None:
            return self.app(environ, start_response)
        if isinstance(token, HttpRefusal):
            return refuse(self.on_refusal, token, environ, start_response)
        if isinstance(body := self._read_body(environ), HttpRefusal):
            return refuse(self.on_refusal, body, environ, start_response)

        # These get copies with streams of their own, since they may read the form.
        request = Request(
            native=_with_the_body(dict(environ), body),
            caller=self.caller(_with_the_body(dict(environ), body)),
            method=environ["REQUEST_METHOD"],
            path=(raw(environ, "SCRIPT_NAME") + raw(environ, "PATH_INFO")).decode(errors="replace"),
            token=token,
            query=raw(environ, "QUERY_STRING"),
            content_type=raw(environ, "CONTENT_TYPE"),
            body=body,
        )
        once = finish(self._claim_or_answer(self.rl, request))
        if isinstance(once, HttpRefusal):
            return refuse(self.on_refusal, once, _with_the_body(environ, body), start_response)
        if isinstance(once, Answer):
            return respond(start_response, once)
        # The app gets no copy, since outer middleware reads what it puts there, such as its user.
        return Recording(once, _with_the_body(environ, body), start_response, self).run(self.app)

    def _read_body(self, environ: Environ) -> bytes | HttpRefusal:
        length = raw(environ, "CONTENT_LENGTH").strip()
        promised_bytes = int(length) if length.isdigit() else 0
        # Without a length, only a server that ends the stream itself allows reading on.
        is_open_ended = not length and environ.get("wsgi.input_terminated")
        most_bytes = self.max_request_bytes + 1
        wanted_bytes, body = most_bytes if is_open_ended else min(promised_bytes, most_bytes), bytearray()
        while len(body) < wanted_bytes and (chunk := environ["wsgi.input"].read(wanted_bytes - len(body))):
            body += chunk
        if len(body) > self.max_request_bytes:
            return self._too_large()
        # Half a request must not run, or its retry would be a mismatch.
        if len(body) < promised_bytes:
            return HttpRefusal(400, "The request's body is incomplete.")
        return bytes(body)
