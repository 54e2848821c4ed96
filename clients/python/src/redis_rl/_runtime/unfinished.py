"""Counting the commits, settlements and releases that are under way, for closing to wait for."""

from collections.abc import Callable

from .fork import PerProcess


class Unfinished:
    """It is true while any is under way. A `with` block on it counts as one."""

    def __init__(self) -> None:
        # A list is a counter that threads can change without a lock.
        self._marks: PerProcess[list[None]] = PerProcess(list)

    def __bool__(self) -> bool:
        return bool(self._marks.get())

    def begin(self) -> Callable[..., None]:
        """Gives what to call once at the end, with any arguments."""
        marks = self._marks.get()
        marks.append(None)
        return lambda *_: marks.pop()

    def __enter__(self) -> None:
        self._marks.get().append(None)

    def __exit__(self, *_: object) -> None:
        # A child that was forked inside the block has no mark.
        if marks := self._marks.get():
            marks.pop()
