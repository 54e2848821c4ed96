"""The commands that grant and finish leases."""

from functools import partial

from .._arguments import Count, Name, Word, options, priority_option, whole
from .._durations import Duration, duration
from .._replies import IdemReply, LockReply, PageReply
from .._transport.caller import Caller
from .._transport.calls import Grant, waiting_for

# Of a claim that names no lease, as in the module.
DEFAULT_LEASE_S = 30


def commit_options(result: Name | None, rows: Count | None) -> list[Word]:
    # `options` would take a stray True for a flag, where redis-py refuses it as a wrong type.
    return [*([] if result is None else ["RESULT", result]), *options(ROWS=whole(rows))]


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
    ) -> LockReply:
        """RL.LOCK: `owner` takes the lock `key` for `lease`. `lock` also renews and releases it.

        `id` names the hold, so that a resent call adds no second one.
        `wait` is how long it may wait in the server's queue.
        `shared` makes it a read lock, and `permits` lets in that many owners.
        `cost` is how many of the permits this owner takes, by default 1.
        `priority` is as in `fixed`.
        """
        extra = options(ID=id, SHARED=shared, PERMITS=whole(permits), COST=whole(cost))
        words = ["RL.LOCK", key, owner, duration(lease), *extra, *priority_option(priority)]
        waiting = waiting_for(wait, words, has_lapsed=lambda reply: reply[3] == -1)
        grant = Grant(partial(self.release, key, owner, id=id), lease)
        granted, fence, holds, ms = await self._decide(words, waiting, grant)
        return LockReply(True, fence, holds, ms, 0) if granted else LockReply(False, 0, 0, 0, ms)

    async def idem(
        self,
        key: Name,
        ttl: Duration,
        *,
        fingerprint: Name | None = None,
        peek: bool = False,
        owner: Name | None = None,
        lease: Duration | None = None,
        takeover: bool = True,
        wait: Duration | None = None,
        note: Name | None = None,
    ) -> IdemReply:
        """RL.IDEM: lets the request `key` through once, and remembers it for `ttl`.

        `fingerprint` tells a retry from another request under the same key.
        `peek` only asks.
        `owner` claims the request for `lease`, to commit or release it. Without one it is done at once.
        `takeover` lets it run again after an earlier owner's lease has lapsed.
        `wait` is how long it may wait for an owner that is at work.
        `note`, of up to 1,024 bytes, stays with an owner's open claim, for `info` to show.
        """
        extra = options(
            FINGERPRINT=fingerprint, PEEK=peek, OWNER=owner, LEASE=duration(lease), NOTAKEOVER=not takeover
        )
        words = ["RL.IDEM", key, duration(ttl), *extra, *options(NOTE=note)]
        waiting = waiting_for(wait, words, has_lapsed=lambda reply: reply[1] == b"busy")
        grant = None if peek else self._claim_of(key, owner, lease)
        proceed, status, *rest = await self._decide(words, waiting, grant)
        return IdemReply(proceed == 1, status.decode(), *rest)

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
        extra = options(
            MAXLIMIT=whole(max_limit),
            PEEK=peek,
            OWNER=owner,
            LEASE=duration(lease),
            ANYORDER=any_order,
            REPEATS=whole(repeats),
        )
        words = ["RL.PAGE", key, whole(limit), whole(offset), duration(window), *extra]
        grant = None if peek else self._claim_of(key, owner, lease)
        allowed, status, *rest = await self._decide(words, None, grant)
        return PageReply(allowed == 1, status.decode(), *rest)

    def _claim_of(self, key: Name, owner: Name | None, lease: Duration | None) -> Grant | None:
        return Grant(partial(self.release, key, owner), lease or DEFAULT_LEASE_S) if owner else None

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
        return bool(await self._finish("RL.COMMIT", key, owner, *commit_options(result, rows)))
