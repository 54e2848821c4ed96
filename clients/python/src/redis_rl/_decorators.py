"""Running a plain or an async function inside a block that is made from its arguments."""

import functools
import inspect
import json
import string
from collections.abc import Callable
from typing import Any, TypeVar, cast
from urllib.parse import quote

from ._block import Block
from ._claims import Once
from ._commands import Commands, log
from ._errors import RateLimited, ResultNotKept

F = TypeVar("F", bound=Callable[..., Any])
# A format string over the function's parameters, or a function that takes the same arguments.
Template = str | Callable[..., str]
Render = Callable[[Template], str]


class _Escaping(string.Formatter):
    """Keeps an argument from posing as a separator, a hash tag or an option of a rule."""

    def format_field(self, value: Any, format_spec: str) -> str:
        return quote(format(value, format_spec), safe="@")


def _renderer(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Render:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()

    def render(template: Template) -> str:
        if not isinstance(template, str):
            return template(*args, **kwargs)
        try:
            return _Escaping().vformat(template, (), bound.arguments)
        except (KeyError, IndexError) as error:
            raise ValueError(f"{template!r} names {error}, which is not among {signature}") from None

    return render


class Charge(Block):
    def __init__(self, commands: Commands, key: str, rule: str) -> None:
        super().__init__(commands)
        self._rules = {key: rule}

    async def _enter(self) -> None:
        if not (reply := await self._commands.all(self._rules)):
            raise RateLimited(reply)

    async def _exit(self, failed: bool) -> None:
        """A charge stands."""


def _has_run(block: Block) -> bool:
    return isinstance(block, Once) and not block


def _replay(once: Once) -> Any:
    if once.result is None:
        raise ResultNotKept(once.key)
    return json.loads(once.result)


def _keep(block: Block, value: Any) -> Any:
    if isinstance(block, Once):
        try:
            block.result = json.dumps(value).encode()
        except (TypeError, ValueError) as error:
            # Raising would release the claim, and let the work be done again.
            log.warning("%r is recorded without its result: %s", block.key, error)
    return value


def guard(function: F, make_block: Callable[[Render], Block]) -> F:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator does its work after the call; use a `with` block inside it")
    signature = inspect.signature(function)

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        with make_block(_renderer(signature, args, kwargs)) as block:
            return _replay(cast(Once, block)) if _has_run(block) else _keep(block, function(*args, **kwargs))

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        async with make_block(_renderer(signature, args, kwargs)) as block:
            if _has_run(block):
                return _replay(cast(Once, block))
            return _keep(block, await function(*args, **kwargs))

    return cast(F, awaited if inspect.iscoroutinefunction(function) else plain)
