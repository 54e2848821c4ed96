"""Waking each queued call when the server tells its tag."""

import itertools
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from redis import RedisError

from .._arguments import Word
from .._errors import Unavailable
from .._names import new_owner
from .._runtime.io import IO, Bell, Job
from .retries import Backoff

# Sends RL.INBOX with a key, an inbox's id and a cursor.
Read = Callable[[Word | None, bytes, int], Job[Any]]


@dataclass(eq=False)
class Waiter:
    """One call's tag. Tags count up, so they also give the calls' ages."""

    tag: int
    is_told: bool = False
    # Its inbox has closed, so it has left the server's queue.
    is_displaced: bool = False
    # Why its inbox cannot be read.
    failure: RedisError | None = None
    # While it sleeps.
    bell: Bell | None = None
    reader: "_Reader | None" = None


@dataclass(eq=False)
class _Reader:
    inbox_id: bytes
    # Both are those of the latest call that was queued, since they lead to the right node.
    read: Read
    key: Word | None
    sleepers: set[Waiter] = field(default_factory=set)


class Inbox:
    """One name, with a reader for each node where a call sleeps. Threads and event loops share it."""

    def __init__(self, io: IO) -> None:
        self._io = io
        self._name = ""
        self._tags = itertools.count(1)
        # The garbage collector can close an abandoned call, which takes the lock, while this thread has it.
        self._lock = threading.RLock()
        self._waiters: dict[int, Waiter] = {}
        self._readers: dict[bytes, _Reader] = {}

    def name(self, label: str | None) -> str:
        if not self._name:
            with self._lock:
                self._name = self._name or re.sub(r"\s", "_", new_owner(label))
        return self._name

    @property
    def has_a_needless_read(self) -> bool:
        """A reader finds out only between two reads that its last call has gone."""
        with self._lock:
            return any(not reader.sleepers for reader in self._readers.values())

    def register(self) -> Waiter:
        """Before the first sending, since a tag can be told before its `queued` has been handled."""
        with self._lock:
            waiter = Waiter(next(self._tags))
            self._waiters[waiter.tag] = waiter
        return waiter

    def unregister(self, waiter: Waiter) -> None:
        with self._lock:
            self._waiters.pop(waiter.tag, None)

    async def sleep(
        self, waiter: Waiter, bell: Bell, inbox_id: bytes, read: Read, key: Word | None, longest_s: float
    ) -> None:
        """Until the tag is told, the inbox is gone, or the time is over."""
        if longest_s <= 0:
            return
        try:
            with self._lock:
                if waiter.is_told:
                    return
                reader = self._readers.get(inbox_id) or self._start_reader(inbox_id, read, key)
                reader.read = read
                reader.key = key
                reader.sleepers.add(waiter)
                waiter.reader = reader
                waiter.bell = bell
            await bell.wait(longest_s)
        finally:
            with self._lock:
                _leave_reader(waiter)

    def _start_reader(self, inbox_id: bytes, read: Read, key: Word | None) -> _Reader:
        reader = _Reader(inbox_id, read, key)
        self._io.spawn(self._keep_reading(reader))
        self._readers[inbox_id] = reader
        return reader

    async def _keep_reading(self, reader: _Reader) -> None:
        cursor, backoff, failure = 0, Backoff(), None
        try:
            while self._is_still_needed(reader):
                try:
                    reply = await reader.read(reader.key, reader.inbox_id, cursor)
                except Exception as error:
                    # Reading again cannot cure a denial.
                    if isinstance(error, RedisError) and not isinstance(error, Unavailable):
                        failure = error
                        return
                    await self._io.sleep(backoff.next_s())
                    continue
                if reply is None:
                    # While a slot moves, a read can reach the wrong node again and again.
                    await self._io.sleep(backoff.next_s())
                    return
                cursor, tags = reply
                backoff = Backoff()
                self._tell(tags)
        finally:
            self._displace_sleepers(reader, failure)

    def _is_still_needed(self, reader: _Reader) -> bool:
        with self._lock:
            if not reader.sleepers and self._readers.get(reader.inbox_id) is reader:
                del self._readers[reader.inbox_id]
            return bool(reader.sleepers)

    def _tell(self, tags: list[bytes]) -> None:
        with self._lock:
            for tag in tags:
                if waiter := self._waiters.get(int(tag)):
                    waiter.is_told = True
                    _wake(waiter)

    def _displace_sleepers(self, reader: _Reader, failure: RedisError | None) -> None:
        with self._lock:
            if self._readers.get(reader.inbox_id) is reader:
                del self._readers[reader.inbox_id]
            for waiter in sorted(reader.sleepers, key=lambda each: each.tag):
                waiter.is_displaced = True
                waiter.failure = failure
                _wake(waiter)


def _wake(waiter: Waiter) -> None:
    if waiter.bell:
        waiter.bell.ring()
    _leave_reader(waiter)


def _leave_reader(waiter: Waiter) -> None:
    if waiter.reader:
        waiter.reader.sleepers.discard(waiter)
    waiter.reader = None
    waiter.bell = None
