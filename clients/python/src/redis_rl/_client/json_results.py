"""The results of `@rl.idempotent` as JSON, with the standard types that a payment's result usually has."""

import base64
import json
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

# Such a value is stored as an object with only its mark. A datetime is also a date, so it comes first.
_FORMS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "$redis_rl.decimal": (Decimal, str, Decimal),
    "$redis_rl.uuid": (UUID, str, UUID),
    "$redis_rl.datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "$redis_rl.date": (date, date.isoformat, date.fromisoformat),
    "$redis_rl.bytes": (bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
}


def _marked(value: object) -> dict[str, str]:
    for mark, (kind, write, _) in _FORMS.items():
        if isinstance(value, kind):
            return {mark: write(value)}
    raise TypeError(f"a {type(value).__qualname__} cannot be stored as JSON; give a `serializer`")


def _unmarked(fields: dict[str, Any]) -> Any:
    if len(fields) == 1 and (mark := next(iter(fields))) in _FORMS:
        return _FORMS[mark][2](fields[mark])
    return fields


def dumps(value: object) -> str:
    return json.dumps(value, default=_marked)


def loads(stored: bytes) -> Any:
    return json.loads(stored, object_hook=_unmarked)
