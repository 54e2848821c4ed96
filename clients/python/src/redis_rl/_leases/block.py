"""What every `with` block shares: one logic behind `with` and `async with`."""

import os
from abc import ABC, abstractmethod
from typing import TypeVar

from .._commands import Commands
from .._runtime.io import Blocking, finish

B = TypeVar("B", bound="Block")
# Of the exception that ends a block, if one does.
ErrorType = type[BaseException] | None


class Block(ABC):
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._io = commands._io
        self._was_entered = False
        # The process that made the block, and later the one that entered it. No other acts for it.
        self._pid = os.getpid()

    @abstractmethod
    async def _enter(self) -> None: ...

    @abstractmethod
    async def _exit(self, error_type: ErrorType) -> None: ...

    @abstractmethod
    async def _undo_entry(self, error: BaseException) -> None:
        """`error` has kept the block from starting. It can come from any line, as a signal handler's does."""

    def _take_new_names(self) -> None:  # noqa: B027
        """Replaces the random names, which every child of the process that made the block has too."""

    @property
    def _is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def _prepare(self) -> None:
        # Shared between threads or tasks, one owner would let them all in.
        if self._was_entered:
            raise RuntimeError("a block is entered once; call the method again for another")
        self._was_entered = True
        if self._is_inherited:
            self._pid = os.getpid()
            self._take_new_names()

    async def _start(self: B) -> B:
        self._prepare()
        try:
            await self._enter()
            return self
        except GeneratorExit:
            raise
        except BaseException as error:
            await self._undo_entry(error)
            raise

    async def _leave(self, error_type: ErrorType) -> None:
        if not self._is_inherited:
            await self._io.despite_cancellation(self._exit(error_type))

    def _check_statement(self, blocks: bool) -> None:
        if blocks != isinstance(self._io, Blocking):
            raise TypeError("use `with` on RL, and `async with` on AsyncRL")

    def __enter__(self: B) -> B:
        self._check_statement(blocks=True)
        self._prepare()
        # This repeats `_start`, so that no line runs between the guard and the user's block.
        try:
            finish(self._enter())
            return self
        except BaseException as error:
            finish(self._undo_entry(error))
            raise

    def __exit__(self, error_type: ErrorType, *_: object) -> None:
        finish(self._leave(error_type))

    async def __aenter__(self: B) -> B:
        self._check_statement(blocks=False)
        return await self._start()

    async def __aexit__(self, error_type: ErrorType, *_: object) -> None:
        await self._leave(error_type)
