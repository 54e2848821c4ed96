"""The commands' replies. Each that decides is true when the caller may go ahead.

A `retry_after_ms` of -1 means that waiting cannot help.
"""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Reply:
    allowed: bool

    def __bool__(self) -> bool:
        return self.allowed


@dataclass(frozen=True)
class LimitReply(Reply):
    limit: int
    remaining: int
    retry_after_ms: int
    reset_after_ms: int
    # Of a combined call: the reply of each rule, in order.
    rules: tuple["LimitReply", ...] = ()
    # Redis was down and `when_down` is "allow". The numbers are then 0.
    unchecked: bool = False
    # Only of a LOCK rule, whose `reset_after_ms` is its lease. Both are 0 unless the call was granted.
    fence: int | None = None
    # The choice that was granted, if the rules have choices. An unchecked reply has the first.
    choice: str | None = None


@dataclass(frozen=True)
class ThrottleReply(Reply):
    limit: int
    remaining: int
    retry_after_s: int
    reset_after_s: int
    unchecked: bool = False


@dataclass(frozen=True)
class LockReply(Reply):
    fence: int
    holds: int
    lease_ms: int
    retry_after_ms: int


@dataclass(frozen=True)
class IdemReply(Reply):
    status: Literal["new", "recovered", "busy", "done", "mismatch", "unknown"]
    attempt: int
    retry_after_ms: int
    result: bytes | None


@dataclass(frozen=True)
class PageReply(Reply):
    status: Literal["ok", "repeat", "busy", "ahead", "oversize"]
    page: int
    next_offset: int
    retry_after_ms: int
    reset_after_ms: int


@dataclass(frozen=True)
class ScanReply:
    # For the next call. It is 0 after the last.
    cursor: int
    # What `info` gives for each key.
    keys: dict[str, dict[str, Any]]
