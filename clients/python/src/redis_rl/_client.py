"""The two clients."""

import functools
import inspect
from collections.abc import Callable
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

import redis
import redis.asyncio

from ._arguments import Count, Name
from ._claims import Once, PageClaim
from ._commands import Commands, Rules, WhenDown
from ._decorators import F, commands_for, guarded
from ._durations import Duration
from ._idempotent import IdempotentGuard
from ._io import Asyncio, Blocking, Job, as_job, finish
from ._limit import LimitGuard
from ._link import link_to
from ._lock import Lock
from ._reservation import Reservation
from ._templates import Template

P = ParamSpec("P")
T = TypeVar("T")


class Blocks:
    """The `with` blocks and decorators. On AsyncRL they are `async with`."""

    _commands: Commands

    def lock(
        self,
        key: Name,
        *,
        lease: Duration = 30,
        wait: Duration = 30,
        shared: bool = False,
        permits: Count | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> Lock:
        """Holds a lock, and renews it. Raises LockRefused after `wait`, and LeaseLost if it ended early."""
        return Lock(self._commands, key, lease, wait, shared, permits, on_lost)

    def once(
        self,
        key: Name,
        ttl: Duration,
        *,
        fingerprint: Name | None = None,
        lease: Duration = 30,
        wait: Duration = 0,
        takeover: bool = True,
    ) -> Once:
        """Claims a request. Raises RequestRefused if it is `busy`, a `mismatch` or `unknown`."""
        return Once(
            self._commands, key, ttl, fingerprint=fingerprint, lease=lease, wait=wait, takeover=takeover
        )

    def page(
        self,
        key: Name,
        limit: Count,
        offset: Count,
        window: Duration,
        *,
        max_limit: Count,
        lease: Duration = 30,
        any_order: bool = False,
        repeats: Count | None = None,
    ) -> PageClaim:
        """Claims a page of an export, which counts only if the block succeeds. Raises PageRefused."""
        ask = partial(
            self._commands.try_page,
            key,
            limit,
            offset,
            window,
            max_limit=max_limit,
            any_order=any_order,
            repeats=repeats,
        )
        return PageClaim(self._commands, key, lease, ask)

    def reserve(self, rules: Rules, *, ttl: Duration = "10m", receipt: Name | None = None) -> Reservation:
        """Charges estimated costs, and settles those that the block reports. Raises RateLimited."""
        return Reservation(self._commands, rules, ttl, receipt)

    def limit(self, key: Template, rule: Template) -> Callable[[F], F]:
        """Charges `rule`, such as "SLIDE 10 1m", before each call. Raises RateLimited."""

        def decorate(function: F) -> F:
            return guarded(function, LimitGuard(commands_for(function, self._commands), key, rule))

        return decorate

    def idempotent(
        self,
        key: Template,
        ttl: Duration,
        *,
        fingerprint: Template = "",
        lease: Duration = 30,
        wait: Duration = 0,
        takeover: bool = True,
    ) -> Callable[[F], F]:
        """Runs the function once for each key. Later calls get what it returned, by way of JSON."""

        def decorate(function: F) -> F:
            commands = commands_for(function, self._commands)
            make_once = partial(Once, commands, ttl=ttl, lease=lease, wait=wait, takeover=takeover)
            return guarded(function, IdempotentGuard(make_once, key, fingerprint))

        return decorate


class AsyncRL(Commands, Blocks):
    """For asyncio. `when_down` says what rate limits do while Redis is down; all else then refuses."""

    def __init__(
        self, client: redis.asyncio.Redis | redis.asyncio.RedisCluster, *, when_down: WhenDown
    ) -> None:
        if not inspect.iscoroutinefunction(client.execute_command):
            raise TypeError("AsyncRL takes a client from redis.asyncio; use RL for this one")
        io = Asyncio()
        super().__init__(io, link_to(client, io, client.execute_command), when_down)
        self._commands = self


def _blocking(method: Callable[Concatenate[Commands, P], Job[T]]) -> Callable[Concatenate["RL", P], T]:
    def call(self: "RL", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._commands, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class RL(Blocks):
    """For threads. `when_down` says what rate limits do while Redis is down; all else then refuses."""

    def __init__(self, client: redis.Redis | redis.RedisCluster, *, when_down: WhenDown) -> None:
        if inspect.iscoroutinefunction(client.execute_command):
            raise TypeError("RL takes a blocking client; use AsyncRL for this one")
        io = Blocking()
        self._commands = Commands(io, link_to(client, io, as_job(client.execute_command)), when_down)

    fixed = _blocking(Commands.fixed)
    slide = _blocking(Commands.slide)
    bucket = _blocking(Commands.bucket)
    all = _blocking(Commands.all)
    try_reserve = _blocking(Commands.try_reserve)
    settle = _blocking(Commands.settle)
    throttle = _blocking(Commands.throttle)
    try_lock = _blocking(Commands.try_lock)
    idem = _blocking(Commands.idem)
    try_page = _blocking(Commands.try_page)
    extend = _blocking(Commands.extend)
    release = _blocking(Commands.release)
    commit = _blocking(Commands.commit)
    info = _blocking(Commands.info)
