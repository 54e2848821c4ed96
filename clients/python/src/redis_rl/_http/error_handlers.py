"""Turning refusals into responses, in FastAPI, Starlette and Flask."""

from typing import Any

from .answers import as_json, as_text
from .refusals import ANSWERED_ERRORS, refusal_for


def _for_flask(error: Exception) -> tuple[bytes, int, list[tuple[str, str]]]:
    status, headers, body = as_json(refusal_for(error))
    return body, status, as_text(headers)


async def _for_starlette(_request: object, error: Exception) -> Any:
    # Only an application that has Starlette comes here.
    from starlette.responses import Response

    status, headers, body = as_json(refusal_for(error))
    return Response(body, status, dict(as_text(headers)))


def add_error_handlers(app: Any) -> None:
    """Makes `app`, of FastAPI, Starlette or Flask, answer what blocks and decorators raise in its views.

    A limit or a lock that refuses gives 429. A request or a page gives 409, or 422 for a mismatch.
    `ResultNotKept` gives 410, and `Unavailable` 503.
    """
    for error_type in ANSWERED_ERRORS:
        if hasattr(app, "add_exception_handler"):
            app.add_exception_handler(error_type, _for_starlette)
        elif hasattr(app, "register_error_handler"):
            app.register_error_handler(error_type, _for_flask)
        else:
            raise TypeError(f"app must be of FastAPI, Starlette or Flask, not {type(app).__name__}")
