"""The two clients."""

import asyncio
import functools
import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar, get_args

import redis
import redis.asyncio

from .._arguments import Count, Name, queue_options
from .._commands import Commands
from .._commands.leases import Terms
from .._durations import Duration, seconds
from .._leases.claims import ErrorTypes, Once, PageClaim
from .._leases.lease import OnLost
from .._leases.lock import Lock
from .._leases.reservation import Reservation
from .._observer import Observer
from .._rule import Rules
from .._runtime.io import Asyncio, Blocking, Job, finish
from .._runtime.unfinished import Unfinished
from .._transport.caller import Settings, WhenDown
from .._transport.clients import is_asyncio
from .._transport.link import link_to
from .._transport.refusals import RefusalMemory
from .decorators import F, commands_for, guarded
from .idempotent import JSON, IdempotentGuard, Serializer
from .limit import LimitGuard
from .templates import Template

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
        cost: Count | None = None,
        priority: int | None = None,
        tenant: str | None = None,
        weight: Count | None = None,
        reenter: Lock | None = None,
        on_lost: OnLost = None,
    ) -> Lock:
        """Holds the lock `key` during the block. Raises LockRefused, and LeaseLost if the lock ended early.

        `lease` is how long the lock outlives a dead holder. It is renewed in the background.
        `wait` is how long to wait in the server's queue.
        `shared` makes it a read lock, and `permits` lets in that many holders.
        `cost` is how many of the permits this holder takes, by default 1.
        `priority`, from -100 to 100, lets it pass the waiters of a lower one. By default it is 0.
        `tenant` and `weight` share the lock fairly among those who wait, as in `fixed`.
        `reenter` is a block on the same key that you are in. Without it, this block waits for that one.
        `on_lost` is called once, from the background, if the lease is lost.
        """
        terms = Terms(wait, shared, permits, cost, queue_options(priority, tenant, weight))
        return Lock(self._commands, key, lease, terms, reenter, on_lost)

    def once(
        self,
        key: Name,
        ttl: Duration,
        *,
        fingerprint: Name | None = None,
        lease: Duration = 30,
        wait: Duration = 0,
        takeover: bool = False,
        release_on: ErrorTypes = (),
        on_lost: OnLost = None,
        note: Name | None = None,
    ) -> Once:
        """Claims the request `key`, and keeps its result for `ttl`. Raises RequestRefused.

        `fingerprint` tells a retry from another request under the same key.
        `wait` is how long to wait for a duplicate that is at work.
        `release_on` names errors that mean that nothing was done, so that a retry runs. After any other
        error, and after a crash, the work may have happened. The request is then `unknown`.
        `takeover` lets the work run again all the same. `reply.status` is then "recovered".
        `note`, of up to 1,024 bytes, stays with the open claim. It tells a person which request this was.
        `lease` and `on_lost` are as in `lock`.
        """
        return Once(
            self._commands,
            key,
            ttl,
            fingerprint=fingerprint,
            lease=lease,
            wait=wait,
            takeover=takeover,
            release_on=release_on,
            on_lost=on_lost,
            note=note,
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
        on_lost: OnLost = None,
    ) -> PageClaim:
        """Claims a page of an export, which counts only if the block succeeds. Raises PageRefused.

        `key`, `limit`, `offset`, `window`, `max_limit`, `any_order` and `repeats` are as in `try_page`.
        `lease` and `on_lost` are as in `lock`.
        """
        question = partial(
            self._commands._page_question, key, limit, offset, window, max_limit, any_order, repeats
        )
        return PageClaim(self._commands, key, lease, question, on_lost)

    def reserve(
        self,
        rules: Rules,
        *,
        ttl: Duration = "10m",
        receipt: Name | None = None,
        wait: Duration | None = None,
        priority: int | None = None,
        on_lost: OnLost = None,
    ) -> Reservation:
        """Charges estimated costs, and settles those that the block reports. Raises RateLimited.

        `rules` maps each key to its rule. The locks among them are held and renewed during the block.
        `ttl` is how long the receipt outlives the block. It is renewed in the background.
        `receipt` names the reservation, by default at random. With a lock it must never be used again.
        `wait` is the wait of each rule that has none of its own, and may have one.
        `priority` and `on_lost` are as in `lock`.
        """
        return Reservation(self._commands, rules, ttl, receipt, on_lost, wait=wait, priority=priority)

    def limit(self, key: Template, rule: Template, *, priority: int | None = None) -> Callable[[F], F]:
        """Charges `rule`, such as "SLIDE 10 1m", to `key` before each call. Raises RateLimited.

        Each is a format string over the function's parameters, or a function of the same arguments.
        A function for `rule` gives a value from `rules`.
        A LOCK rule holds its slot until the call ends.
        `priority` is as in `lock`.
        """

        def decorate(function: F) -> F:
            return guarded(function, LimitGuard(commands_for(function, self._commands), key, rule, priority))

        return decorate

    def idempotent(
        self,
        key: Template,
        ttl: Duration,
        *,
        fingerprint: Template = "",
        lease: Duration = 30,
        wait: Duration = 0,
        takeover: bool = False,
        release_on: ErrorTypes = (),
        serializer: Serializer = JSON,
    ) -> Callable[[F], F]:
        """Runs the function once for each `key`. For `ttl`, later calls get what it returned.

        `key` and `fingerprint` are filled in as in `limit`.
        `serializer` stores the result, by default as JSON.
        `lease`, `wait`, `takeover` and `release_on` are as in `once`.
        """

        def decorate(function: F) -> F:
            commands = commands_for(function, self._commands)
            make_once = partial(
                Once,
                commands,
                ttl=ttl,
                lease=lease,
                wait=wait,
                takeover=takeover,
                release_on=release_on,
            )
            return guarded(function, IdempotentGuard(make_once, key, fingerprint, serializer))

        return decorate


def _settings(
    when_down: WhenDown,
    label: str | None,
    replicas: int | None,
    timeout: Duration,
    remembers: bool,
    observer: Observer | None,
) -> Settings:
    if observer is not None and (not callable(observer) or inspect.iscoroutinefunction(observer)):
        raise TypeError(f"observer must be a plain function, not {observer!r}")
    if when_down not in get_args(WhenDown):
        raise ValueError(f"when_down must be 'allow' or 'refuse', not {when_down!r}")
    if replicas is not None and (not isinstance(replicas, int) or replicas < 0):
        raise ValueError(f"replicas must be a whole number from 0, not {replicas!r}")
    # Redis takes a timeout of 0 for an endless one.
    if not 0 < (timeout_s := seconds(timeout)) < math.inf:
        raise ValueError(f"replica_timeout must be above 0 and finite, not {timeout!r}")
    refusals = RefusalMemory() if remembers else None
    timeout_ms = math.ceil(timeout_s * 1_000)
    return Settings(when_down, label, replicas and int(replicas), timeout_ms, refusals, observer)


class AsyncRL(Commands, Blocks):
    """For asyncio, on a `client` from redis.asyncio.

    `when_down`, `label`, `replicas`, `replica_timeout`, `remember_refusals` and `observer` are as in `RL`.
    """

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        *,
        when_down: WhenDown,
        label: str | None = None,
        replicas: int | None = None,
        replica_timeout: Duration = 1,
        remember_refusals: bool = False,
        observer: Observer | None = None,
    ) -> None:
        if not is_asyncio(client):
            raise TypeError("AsyncRL takes a client from redis.asyncio; use RL for this one")
        io = Asyncio(Unfinished())
        settings = _settings(when_down, label, replicas, replica_timeout, remember_refusals, observer)
        super().__init__(io, link_to(client, io), settings)
        self._commands = self

    async def aclose(self) -> None:
        """Waits for the commits, settlements and releases that are under way. It leaves the client open.

        In an outage that can take until their leases and receipts end.
        """
        await self._wait_until_quiet(asyncio.sleep)


def _blocking(method: Callable[Concatenate[Commands, P], Job[T]]) -> Callable[Concatenate["RL", P], T]:
    def call(self: "RL", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._commands, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class RL(Blocks):
    """For threads, on a blocking `client` of redis-py.

    `when_down` says whether rate limits "allow" or "refuse" while Redis is down. All else then refuses.
    `label` starts the name of each owner, for `info` to show. By default it is the host and the pid.
    `replicas` is how many must confirm each lease, within `replica_timeout`, before work starts. By default
    one confirms a request or a lock with one permit, if the node has a replica. 0 turns that off.
    `remember_refusals` repeats a limiter's refusal for up to a second without asking Redis.
    `observer` gets an `Event` for each decision and each lost lease. It must be quick, since callers wait.
    """

    def __init__(
        self,
        client: redis.Redis | redis.RedisCluster,
        *,
        when_down: WhenDown,
        label: str | None = None,
        replicas: int | None = None,
        replica_timeout: Duration = 1,
        remember_refusals: bool = False,
        observer: Observer | None = None,
    ) -> None:
        if is_asyncio(client):
            raise TypeError("RL takes a blocking client; use AsyncRL for this one")
        io = Blocking()
        settings = _settings(when_down, label, replicas, replica_timeout, remember_refusals, observer)
        self._commands = Commands(io, link_to(client, io), settings)

    def close(self) -> None:
        """Waits for the commits, settlements and releases that are under way. It leaves the client open.

        In an outage that can take until their leases and receipts end. On an event loop, use `aclose`.
        """
        finish(self._commands._wait_until_quiet(self._commands._io.sleep))

    async def aclose(self) -> None:
        """As `close`, but lets the async functions that this decorates finish theirs meanwhile."""
        await self._commands._wait_until_quiet(asyncio.sleep)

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
    ban = _blocking(Commands.ban)
    unban = _blocking(Commands.unban)
    override = _blocking(Commands.override)
    end_override = _blocking(Commands.end_override)
    top = _blocking(Commands.top)
    scan = _blocking(Commands.scan)
    help = _blocking(Commands.help)
