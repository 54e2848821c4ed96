"""Running a plain or an async function inside a block that is made from its arguments."""

import functools
import inspect
import json
from collections.abc import Callable
from typing import Any, TypeVar, cast

from redis.exceptions import ResponseError

from ._block import Block, ErrorType
from ._claims import Once
from ._commands import Commands, log
from ._errors import RateLimited, ResultNotKept
from ._templates import Call

F = TypeVar("F", bound=Callable[..., Any])


class Charge(Block):
    def __init__(self, commands: Commands, key: str, rule: str, function_name: str) -> None:
        super().__init__(commands)
        self._key, self._rule, self._function_name = key, rule, function_name

    async def _enter(self) -> None:
        try:
            reply = await self._commands.all({self._key: self._rule})
        except ResponseError as error:
            # The module knows it only as "rule 1".
            error.args = (f"{error} (in the limit {self._rule!r} of {self._function_name})",)
            raise
        if not reply:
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


def guard(function: F, make_block: Callable[[Call], Block]) -> F:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator does its work after the call; use a `with` block inside it")
    signature = inspect.signature(function)

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        with make_block(Call(function, signature, args, kwargs)) as block:
            return _replay(cast(Once, block)) if _has_run(block) else _keep(block, function(*args, **kwargs))

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        async with make_block(Call(function, signature, args, kwargs)) as block:
            if _has_run(block):
                return _replay(cast(Once, block))
            return _keep(block, await function(*args, **kwargs))

    return cast(F, awaited if inspect.iscoroutinefunction(function) else plain)
