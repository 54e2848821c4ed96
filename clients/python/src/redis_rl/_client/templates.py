"""Keys, fingerprints and rules, filled in from the arguments of a decorated function."""

import inspect
import re
import string
from collections.abc import Callable
from datetime import timedelta
from numbers import Number
from typing import Any, cast
from urllib.parse import quote

from .._durations import duration
from .._rule import Rule, read_rule
from .value_text import stable_repr, stable_str

# A format string over the function's parameters, or a function that takes the same arguments.
Template = str | Callable[..., str]


def _check_distinctive(value: object) -> None:
    if value in (None, "", b""):
        raise ValueError(f"an idempotency key cannot be built from {value!r}: other calls would share it")


class _KeyFormatter(string.Formatter):
    """Keeps an argument from posing as a colon or a hash tag."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if conversion not in ("s", "r", "a") or isinstance(value, str | Number):
            return super().convert_field(value, conversion)
        text = stable_str(value) if conversion == "s" else stable_repr(value)
        return text.encode("ascii", "backslashreplace").decode() if conversion == "a" else text

    def format_field(self, value: Any, format_spec: str) -> str:
        return quote(stable_str(value, format_spec), safe="@")


class _IdempotencyKeyFormatter(_KeyFormatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        _check_distinctive(value)
        return super().convert_field(value, conversion)


class _RuleFormatter(string.Formatter):
    """Keeps an argument one word, so that it cannot add an option to the rule."""

    def format_field(self, value: Any, format_spec: str) -> str:
        text = format(duration(value) if isinstance(value, timedelta) else value, format_spec)
        return re.sub(r"\s", lambda space: quote(space[0]), text)


class Call:
    """One call of a decorated function, whose arguments fill templates."""

    def __init__(
        self,
        function: Callable[..., Any],
        signature: inspect.Signature,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.function_name = getattr(function, "__qualname__", repr(function))
        self._function = function
        self._args, self._kwargs, self._bound = args, kwargs, signature.bind(*args, **kwargs)
        self._bound.apply_defaults()

    def run(self) -> Any:
        return self._function(*self._args, **self._kwargs)

    def key(self, template: Template) -> str:
        return self._fill(template, _KeyFormatter())

    def idempotency_key(self, template: Template) -> str:
        text = self._fill(template, _IdempotencyKeyFormatter())
        if not isinstance(template, str):
            _check_distinctive(text)
        return text

    def rule(self, template: Template) -> Rule:
        """What a function gives is not taken for a rule here, so its text is refused as any other."""
        text = self._fill(template, _RuleFormatter())
        return read_rule(text) if isinstance(template, str) else cast(Rule, text)

    def _fill(self, template: Template, formatter: string.Formatter) -> str:
        if not isinstance(template, str):
            return template(*self._args, **self._kwargs)
        place = f"{template!r} of {self.function_name}"
        try:
            return formatter.vformat(template, (), self._bound.arguments)
        except (KeyError, IndexError) as error:
            raise ValueError(f"{place} names {error}, which is not in {self._bound.signature}") from None
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from error
        except RecursionError:
            raise TypeError(f"{place}: a value is nested too deeply, or contains itself") from None
