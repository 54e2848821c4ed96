"""Flask and Django turn a view's exception into a 500 before any middleware sees it. Their signals tell."""

import sys
from typing import Any

from ._protocol import Environ

_ERRORS = "redis_rl.caught_errors"


def _from_flask(_app: object, exception: BaseException, **_: object) -> None:
    sys.modules["flask"].request.environ.get(_ERRORS, []).append(exception)


def _from_django(request: Any = None, **_: object) -> None:
    if request is not None:
        request.META.get(_ERRORS, []).append(sys.exc_info()[1] or Exception())


def listen_to_frameworks() -> None:
    """To those that the application has imported. Each ignores a receiver that it has already."""
    if flask := sys.modules.get("flask"):
        flask.got_request_exception.connect(_from_flask)
    if signals := sys.modules.get("django.core.signals"):
        signals.got_request_exception.connect(_from_django)


def caught_errors(environ: Environ) -> list[BaseException]:
    """The list to which this request's errors will be added."""
    errors: list[BaseException] = environ.setdefault(_ERRORS, [])
    return errors
