"""The commands that grant and finish leases."""

from functools import partial
from typing import Any, NamedTuple

from .._arguments import Count, Name, Word, options, queue_options, whole
from .._durations import Duration, duration
from .._replies import IdemReply, LockReply, PageReply
from .._transport.caller import Caller
from .._transport.calls import Grant, Question, waiting_for

# Of a claim that names no lease, as in the module.
DEFAULT_LEASE_S = 30


class Terms(NamedTuple):
    """The terms on which a lock is asked for."""

    wait: Duration | None
    shared: bool
    permits: Count | None
    cost: Count | None
    queueing: list[Word]


def commit_options(result: Name | None, rows: Count | None) -> list[Word]:
    # `options` would take a stray True for a flag, where redis-py refuses it as a wrong type.
    return [*([] if result is None else ["RESULT", result]), *options(ROWS=whole(rows))]


def lock_reply(reply: Any) -> LockReply:
    granted, fence, holds, ms = reply
    return LockReply(True, fence, holds, ms, 0) if granted else LockReply(False, 0, 0, 0, ms)


def idem_reply(reply: Any) -> IdemReply:
    return IdemReply(reply[0] == 1, reply[1].decode(), *reply[2:])


def page_reply(reply: Any) -> PageReply:
    return PageReply(reply[0] == 1, reply[1].decode(), *reply[2:])


class LeaseCommands(Caller):
    async def try_lock(
        self,
        key: Name,
        owner: Name,
        lease: Duration,
        *,
        id: Name,
        wait: Duration | None = None,
        shared: bool = False,
        permits: Count | None = None,
        cost: Count | None = None,
        priority: int | None = None,
        tenant: str | None = None,
        weight: Count | None = None,
    ) -> LockReply:
        """RL.LOCK: `owner` takes the lock `key` for `lease`. `lock` also renews and releases it.

        `id` names the hold, so that a resent call adds no second one.
        `wait` is how long it may wait in the server's queue.
        `shared` makes it a read lock, and `permits` lets in that many owners.
        `cost` is how many of the permits this owner takes, by default 1.
        `priority`, `tenant` and `weight` are as in `fixed`.
        """
        terms = Terms(wait, shared, permits, cost, queue_options(priority, tenant, weight))
        return lock_reply(await self._decide(self._lock_question(key, owner, lease, id, terms)))

    def _lock_question(self, key: Name, owner: Name, lease: Duration, id: Name, terms: Terms) -> Question:
        wait, shared, permits, cost, queueing = terms
        words = ["RL.LOCK", key, owner, duration(lease), "ID", id, *queueing]
        if shared or permits is not None or cost is not None:
            words += options(SHARED=shared, PERMITS=whole(permits), COST=whole(cost))
        grant = Grant(partial(self.release, key, owner, id=id), lease, (key, owner), permits in (None, 1))
        return Question(words, waiting_for(wait, words, has_lapsed=lambda reply: reply[3] == -1), grant)

    async def idem(
        self,
        key: Name,
        ttl: Duration,
        *,
        fingerprint: Name | None = None,
        peek: bool = False,
        owner: Name | None = None,
        lease: Duration | None = None,
        takeover: bool = False,
        wait: Duration | None = None,
        note: Name | None = None,
    ) -> IdemReply:
        """RL.IDEM: lets the request `key` through once, and remembers it for `ttl`.

        `fingerprint` tells a retry from another request under the same key.
        `peek` only asks.
        `owner` claims the request for `lease`, to commit or release it. Without one it is done at once.
        `takeover` lets it run again after an earlier owner's lease has lapsed. Otherwise it is `unknown`.
        `wait` is how long it may wait for an owner that is at work.
        `note`, of up to 1,024 bytes, stays with an owner's open claim, for `info` to show.
        """
        question = self._idem_question(key, ttl, fingerprint, takeover, wait, note, owner, lease, peek)
        return idem_reply(await self._decide(question))

    def _idem_question(
        self,
        key: Name,
        ttl: Duration,
        fingerprint: Name | None,
        takeover: bool,
        wait: Duration | None,
        note: Name | None,
        owner: Name | None,
        lease: Duration | None,
        peek: bool = False,
    ) -> Question:
        extra = options(
            FINGERPRINT=fingerprint,
            PEEK=peek,
            OWNER=owner,
            LEASE=duration(lease),
            TAKEOVER=takeover,
            NOTE=note,
        )
        words = ["RL.IDEM", key, duration(ttl), *extra]
        waiting = waiting_for(wait, words, has_lapsed=lambda reply: reply[1] == b"busy")
        grant = None if peek else self._claim_of(key, owner, lease, is_request=True)
        return Question(words, waiting, grant, may_be_resent=bool(owner or peek))

    async def try_page(
        self,
        key: Name,
        limit: Count,
        offset: Count,
        window: Duration,
        *,
        max_limit: Count,
        peek: bool = False,
        owner: Name | None = None,
        lease: Duration | None = None,
        any_order: bool = False,
        repeats: Count | None = None,
    ) -> PageReply:
        """RL.PAGE: the export `key` gives `limit` rows from `offset`, each row once in a `window`.

        `max_limit` bounds the page's size. It is required because the remote caller picks `limit`.
        `peek` only asks.
        `owner` claims the page for `lease`, to commit or release it. Without one it counts at once.
        `any_order` allows any rows that have not been served.
        `repeats` is how often the last page may be fetched again.
        """
        question = self._page_question(
            key, limit, offset, window, max_limit, any_order, repeats, owner, lease, peek
        )
        return page_reply(await self._decide(question))

    def _page_question(
        self,
        key: Name,
        limit: Count,
        offset: Count,
        window: Duration,
        max_limit: Count,
        any_order: bool,
        repeats: Count | None,
        owner: Name | None,
        lease: Duration | None,
        peek: bool = False,
    ) -> Question:
        extra = options(
            MAXLIMIT=whole(max_limit),
            PEEK=peek,
            OWNER=owner,
            LEASE=duration(lease),
            ANYORDER=any_order,
            REPEATS=whole(repeats),
        )
        words = ["RL.PAGE", key, whole(limit), whole(offset), duration(window), *extra]
        grant = None if peek else self._claim_of(key, owner, lease, is_request=False)
        return Question(words, None, grant, may_be_resent=bool(owner or peek))

    def _claim_of(
        self, key: Name, owner: Name | None, lease: Duration | None, is_request: bool
    ) -> Grant | None:
        if not owner:
            return None
        return Grant(partial(self.release, key, owner), lease or DEFAULT_LEASE_S, (key, owner), is_request)

    async def extend(self, key: Name, owner: Name, lease: Duration) -> int:
        """RL.EXTEND: `owner` keeps `key` for at least `lease`. Gives the ms left, or 0 if it is lost."""
        return int(await self._call("RL.EXTEND", key, owner, duration(lease)))

    async def release(self, key: Name, owner: Name, *, id: Name | None = None) -> bool:
        """RL.RELEASE: `owner` gives up `key`, or only its hold `id`. False if it holds nothing."""
        return bool(await self._finish("RL.RELEASE", key, owner, *options(ID=id)))

    async def commit(
        self, key: Name, owner: Name, result: Name | None = None, *, rows: Count | None = None
    ) -> bool:
        """RL.COMMIT: `owner` has done its work on `key`. False if it holds nothing.

        `result` is what duplicates of a request get. `rows` is how many rows of a page were served.
        """
        return bool(await self._commit(key, owner, *commit_options(result, rows), is_request=rows is None))
