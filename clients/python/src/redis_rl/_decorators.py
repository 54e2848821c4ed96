"""Running a plain or an async function inside a block that is made from its arguments."""

import functools
import inspect
import json
import string
from collections.abc import Callable
from typing import Any, TypeVar, cast
from urllib.parse import quote

from ._block import Block, ErrorType
from ._claims import Once
from ._commands import Commands, log
from ._errors import RateLimited, ResultNotKept

F = TypeVar("F", bound=Callable[..., Any])
# A format string over the function's parameters, or a function that takes the same arguments.
Template = str | Callable[..., str]


def _check_distinctive(value: object) -> None:
    if value in (None, "", b""):
        raise ValueError(f"an idempotency key cannot be built from {value!r}: other calls would share it")


class _Escaping(string.Formatter):
    """Keeps an argument from posing as a colon, a hash tag or an option of a rule."""

    def __init__(self, needs_values: bool) -> None:
        self._needs_values = needs_values

    def format_field(self, value: Any, format_spec: str) -> str:
        if self._needs_values:
            _check_distinctive(value)
        text = format(value, format_spec)
        if text == object.__repr__(value):
            raise TypeError(f"{text} differs from call to call; name an attribute, as in {{order.id}}")
        return quote(text, safe="@")


class Render:
    """Fills templates from the arguments of one call."""

    def __init__(self, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._args, self._kwargs, self._bound = args, kwargs, signature.bind(*args, **kwargs)
        self._bound.apply_defaults()

    def __call__(self, template: Template, needs_values: bool = False) -> str:
        if not isinstance(template, str):
            text = template(*self._args, **self._kwargs)
            if needs_values:
                _check_distinctive(text)
            return text
        try:
            return _Escaping(needs_values).vformat(template, (), self._bound.arguments)
        except (KeyError, IndexError) as error:
            raise ValueError(f"{template!r} names {error}, which is not in {self._bound.signature}") from None


class Charge(Block):
    def __init__(self, commands: Commands, key: str, rule: str) -> None:
        super().__init__(commands)
        self._rules = {key: rule}

    async def _enter(self) -> None:
        if not (reply := await self._commands.all(self._rules)):
            raise RateLimited(reply)

    async def _exit(self, error_type: ErrorType) -> None:
        """A charge stands."""


def _has_run(block: Block) -> bool:
    return isinstance(block, Once) and not block


def _replay(once: Once) -> Any:
    if once.result is None:
        raise ResultNotKept(once.key)
    return json.loads(once.result)


def _keep(block: Block, value: Any) -> Any:
    if isinstance(block, Once):
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError("the function gave a coroutine; put `idempotent` directly on the `async def`")
        try:
            block.result = json.dumps(value).encode()
        except Exception as error:
            # Raising would release the claim, and let the work be done again.
            log.warning("%r is recorded without its result: %s", block.key, error)
    return value


def guard(function: F, make_block: Callable[[Render], Block]) -> F:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator does its work after the call; use a `with` block inside it")
    signature = inspect.signature(function)

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        with make_block(Render(signature, args, kwargs)) as block:
            return _replay(cast(Once, block)) if _has_run(block) else _keep(block, function(*args, **kwargs))

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        async with make_block(Render(signature, args, kwargs)) as block:
            if _has_run(block):
                return _replay(cast(Once, block))
            return _keep(block, await function(*args, **kwargs))

    return cast(F, awaited if inspect.iscoroutinefunction(function) else plain)
