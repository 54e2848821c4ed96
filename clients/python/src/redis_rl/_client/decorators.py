"""What the decorators share: wrapping a plain or an async function alike."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

from .._commands import Commands
from .._runtime.io import Asyncio
from .templates import Call

F = TypeVar("F", bound=Callable[..., Any])


class Guard(Protocol):
    """Decides whether a call runs, and gives what its caller gets."""

    def run(self, call: Call) -> Any: ...

    async def run_async(self, call: Call) -> Any: ...


def commands_for(function: Callable[..., Any], commands: Commands) -> Commands:
    """An async function must not block its event loop, even with a blocking client."""
    is_async = inspect.iscoroutinefunction(function)
    if is_async == isinstance(commands._io, Asyncio):
        return commands
    if not is_async:
        raise TypeError("AsyncRL decorates async functions; use RL for a plain one")
    return Commands(Asyncio(commands._io.unfinished), commands._link.off_the_loop(), commands._settings)


def guarded(function: F, guard: Guard) -> F:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator does its work after the call; use a `with` block inside it")
    signature = inspect.signature(function)

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        return guard.run(Call(function, signature, args, kwargs))

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await guard.run_async(Call(function, signature, args, kwargs))

    return cast(F, awaited if inspect.iscoroutinefunction(function) else plain)
