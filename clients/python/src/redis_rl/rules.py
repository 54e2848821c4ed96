"""Rules built from values, so that a value from a request can never become an option."""

from ._arguments import Count, options, whole
from ._durations import Duration, duration, seconds, wait_seconds
from ._rule import Rule, read_rule

__all__ = ["bucket", "fixed", "lock", "slide"]


def _is_one_word(text: str) -> bool:
    return text.isprintable() and text.split() == [text]


def _word(name: str, value: object) -> str | None:
    if value is not None and not _is_one_word(str(value)):
        raise ValueError(f"{name} must be one word, not {value!r}")
    return None if value is None else str(value)


def _count(name: str, number: Count | None) -> str | None:
    return _word(name, whole(number))


def _time(span: Duration | None) -> str | None:
    return duration(seconds(span) if isinstance(span, str) and not _is_one_word(span) else span)


def _rule(*words: str | None, wait: Duration | None, **values: str | bool | None) -> Rule:
    wait_s = wait_seconds(wait)
    named = options(**values, WAIT=duration(wait_s) if wait_s else None)
    return read_rule(" ".join(map(str, [*words, *named])))


def _limiter(
    kind: str,
    limit: Count,
    window: Duration,
    cost: Count | None,
    peek: bool,
    force: bool,
    ban: Duration | None,
    wait: Duration | None,
    shadow: bool,
    **own_option: str | None,
) -> Rule:
    return _rule(
        *(kind, _count("limit", limit), _time(window)),
        COST=_count("cost", cost),
        PEEK=bool(peek),
        FORCE=bool(force),
        BAN=_time(ban),
        **own_option,
        SHADOW=bool(shadow),
        wait=wait,
    )


def fixed(
    limit: Count,
    window: Duration,
    *,
    cost: Count | None = None,
    peek: bool = False,
    force: bool = False,
    ban: Duration | None = None,
    align: str | None = None,
    wait: Duration | None = None,
    shadow: bool = False,
) -> Rule:
    """Up to `limit` in each `window`.

    `cost`, `peek`, `force`, `ban`, `align`, `wait` and `shadow` are as in `RL.fixed`.
    """
    return _limiter("FIXED", limit, window, cost, peek, force, ban, wait, shadow, ALIGN=_word("align", align))


def slide(
    limit: Count,
    window: Duration,
    *,
    cost: Count | None = None,
    peek: bool = False,
    force: bool = False,
    ban: Duration | None = None,
    grain: Duration | None = None,
    wait: Duration | None = None,
    shadow: bool = False,
) -> Rule:
    """Up to `limit` in any span of `window`.

    `cost`, `peek`, `force`, `ban`, `grain`, `wait` and `shadow` are as in `RL.slide`.
    """
    return _limiter("SLIDE", limit, window, cost, peek, force, ban, wait, shadow, GRAIN=_time(grain))


def bucket(
    limit: Count,
    window: Duration,
    *,
    cost: Count | None = None,
    peek: bool = False,
    force: bool = False,
    ban: Duration | None = None,
    burst: Count | None = None,
    wait: Duration | None = None,
    shadow: bool = False,
) -> Rule:
    """A bucket that refills by `limit` in each `window`.

    `cost`, `peek`, `force`, `ban`, `burst`, `wait` and `shadow` are as in `RL.bucket`.
    """
    return _limiter(
        "BUCKET", limit, window, cost, peek, force, ban, wait, shadow, BURST=_count("burst", burst)
    )


def lock(
    lease: Duration = 30,
    *,
    permits: Count | None = None,
    shared: bool = False,
    wait: Duration | None = None,
    cost: Count | None = None,
) -> Rule:
    """A lock or a concurrency slot, for `reserve`, `limit` and the middleware, which renew its `lease`.

    `permits` lets in that many holders, and `shared` makes it a read lock. The call waits up to `wait`.
    `cost` is how many of the permits the holder takes, by default 1.
    """
    return _rule(
        "LOCK",
        _time(lease),
        PERMITS=_count("permits", permits),
        COST=_count("cost", cost),
        SHARED=bool(shared),
        wait=wait,
    )
