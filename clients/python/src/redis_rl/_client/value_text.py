"""The text of an argument in a key or a fingerprint: the same for equal values, in every process.

It is what `str` or `repr` gives wherever that is stable, because stored keys are made of it.
"""

import dataclasses
import hashlib
from collections import UserList, deque
from collections.abc import Mapping, Set, ValuesView
from datetime import datetime, timezone
from decimal import Decimal
from fractions import Fraction
from numbers import Number, Rational, Real
from types import SimpleNamespace
from typing import Any

# A Decimal such as 1e999999999 would take minutes to write out.
MAX_DECIMAL_EXPONENT = 1_000

_Bytes = bytes | bytearray | memoryview
_LISTS = (list, UserList, deque)


def stable_str(value: object, format_spec: str = "") -> str:
    if isinstance(value, str | Number):
        return format(value, format_spec)
    if format_spec:
        return _checked(value, format(value, format_spec))
    if isinstance(value, datetime):
        return str(_in_utc(value))
    str_comes_from = getattr(type(value).__str__, "__module__", "")
    if _is_model(value) and str_comes_from.startswith("pydantic"):
        return _fields_text(_model_fields(value), " ")
    if isinstance(value, (_Bytes, _LISTS, tuple, Set, Mapping)):
        return stable_repr(value)
    text = format(value)
    return _checked(value, text) if str_comes_from or text != repr(value) else stable_repr(value)


def stable_repr(value: object) -> str:
    if isinstance(value, str):
        return str.__repr__(value)
    if isinstance(value, Real | Decimal):
        return _number_text(value)
    if isinstance(value, _Bytes):
        return repr(bytes(value))
    if isinstance(value, datetime):
        return repr(_in_utc(value))
    if isinstance(value, _LISTS):
        return f"[{', '.join(map(stable_repr, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(stable_repr, value))}{',' * (len(value) == 1)})"
    if isinstance(value, Set):
        return f"{{{', '.join(sorted(map(stable_repr, value)))}}}" if value else "set()"
    if isinstance(value, Mapping):
        # The forms and query strings of web frameworks hold several values under one name.
        look_up = getattr(value, "getlist", value.__getitem__)
        items = sorted(f"{stable_repr(name)}: {stable_repr(look_up(name))}" for name in value)
        return f"{{{', '.join(items)}}}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        compared = [each for each in dataclasses.fields(value) if each.compare]
        fields = {each.name: _field_value(value, each.name, each.repr) for each in compared}
        return f"{type(value).__qualname__}({_fields_text(fields)})"
    if _is_model(value):
        return f"{type(value).__name__}({_fields_text(_model_fields(value))})"
    if isinstance(value, SimpleNamespace):
        return f"namespace({_fields_text(dict(sorted(vars(value).items())))})"
    return _checked(value, repr(value))


def _checked(value: object, text: str) -> str:
    """A class answers for its own text, unless that shows an address, or a dict or a set in some order."""
    shows_address = any(sign in text for sign in (" at 0x", f"{id(value)}", f"{id(value):x}"))
    shows_order = isinstance(value, ValuesView) or "," in text.partition("{")[2]
    if shows_address or shows_order:
        raise TypeError(
            f"the text of a {type(value).__qualname__} differs from call to call; "
            "name an attribute, as in {order.id}"
        )
    return text


def _number_text(number: Any) -> str:
    """1, 1.0, True and Decimal("1.00") are equal, and so have one text."""
    if isinstance(number, Decimal) and abs(number.adjusted()) > MAX_DECIMAL_EXPONENT:
        raise TypeError(f"{number!r} has too many digits for a key")
    try:
        exact = Fraction(number if isinstance(number, Rational | Decimal) else float(number))
    except (ValueError, OverflowError):
        return repr(float(number))
    if exact.denominator == 1:
        return str(exact.numerator)
    return repr(float(exact)) if float(exact) == exact else repr(exact)


def _in_utc(moment: datetime) -> datetime:
    if moment.utcoffset() is not None:
        moment = moment.astimezone(timezone.utc)
    return datetime.combine(moment.date(), moment.timetz()).replace(fold=0)


def _is_model(value: object) -> bool:
    """Whether it is a model of pydantic, which this package does not depend on."""
    return hasattr(type(value), "model_fields")


def _model_fields(model: Any) -> dict[str, object]:
    declared = {name: _field_value(model, name, each.repr) for name, each in type(model).model_fields.items()}
    return declared | dict(sorted((model.model_extra or {}).items()))


def _field_value(record: object, name: str, is_shown: bool) -> object:
    """A field with `repr=False` tells two records apart, but may be a secret that no key should show."""
    value = getattr(record, name)
    return value if is_shown else hashlib.sha256(stable_repr(value).encode()).hexdigest()


def _fields_text(fields: dict[str, object], separator: str = ", ") -> str:
    return separator.join(f"{name}={stable_repr(value)}" for name, value in fields.items())
