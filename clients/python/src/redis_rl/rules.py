"""Rules built from values, so that a value from a request can never become an option."""

from ._arguments import Count, options, tenant_word, whole
from ._durations import Duration, duration, seconds, wait_seconds
from ._rule import Rule, read_rule

__all__ = ["bucket", "fixed", "lock", "slide"]


def _is_one_word(text: str) -> bool:
    return text.isprintable() and text.split() == [text]


def _word(name: str, value: object) -> str:
    if not _is_one_word(str(value)):
        raise ValueError(f"{name.lower()} must be one word, not {value!r}")
    return str(value)


def _time(span: Duration | None) -> str | None:
    return duration(seconds(span) if isinstance(span, str) and not _is_one_word(span) else span)


def _rule(
    head: list[str | None],
    flags: dict[str, bool],
    wait: Duration | None,
    tenant: str | None,
    **values: object,
) -> Rule:
    values |= {"WAIT": duration(wait_seconds(wait) or None), "TENANT": tenant_word(tenant)}
    words = {name: _word(name, value) for name, value in values.items() if value is not None}
    return read_rule(" ".join(map(str, [*head, *options(**words), *(name for name in flags if flags[name])])))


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
    tenant: str | None = None,
    weight: Count | None = None,
    choice: str | None = None,
) -> Rule:
    """Up to `limit` in each `window`.

    `cost`, `peek`, `force`, `ban`, `align`, `wait`, `shadow`, `tenant` and `weight` are as in `RL.fixed`.
    Only one rule of a call may have a tenant.
    `choice` is one word. Of the rules that have one, only those of the first choice that fits are charged.
    """
    head = ["FIXED", _word("limit", whole(limit)), _time(window)]
    values = {"COST": whole(cost), "BAN": _time(ban), "ALIGN": align, "WEIGHT": whole(weight)}
    return _rule(
        head, {"PEEK": peek, "FORCE": force, "SHADOW": shadow}, wait, tenant, **values, CHOICE=choice
    )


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
    tenant: str | None = None,
    weight: Count | None = None,
    choice: str | None = None,
) -> Rule:
    """Up to `limit` in any span of `window`.

    `grain` is as in `RL.slide`.
    `cost`, `peek`, `force`, `ban`, `wait`, `shadow`, `tenant`, `weight` and `choice` are as in `fixed`.
    """
    head = ["SLIDE", _word("limit", whole(limit)), _time(window)]
    values = {"COST": whole(cost), "BAN": _time(ban), "GRAIN": _time(grain), "WEIGHT": whole(weight)}
    return _rule(
        head, {"PEEK": peek, "FORCE": force, "SHADOW": shadow}, wait, tenant, **values, CHOICE=choice
    )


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
    tenant: str | None = None,
    weight: Count | None = None,
    choice: str | None = None,
) -> Rule:
    """A bucket that refills by `limit` in each `window`.

    `burst` is as in `RL.bucket`.
    `cost`, `peek`, `force`, `ban`, `wait`, `shadow`, `tenant`, `weight` and `choice` are as in `fixed`.
    """
    head = ["BUCKET", _word("limit", whole(limit)), _time(window)]
    values = {"COST": whole(cost), "BAN": _time(ban), "BURST": whole(burst), "WEIGHT": whole(weight)}
    return _rule(
        head, {"PEEK": peek, "FORCE": force, "SHADOW": shadow}, wait, tenant, **values, CHOICE=choice
    )


def lock(
    lease: Duration = 30,
    *,
    permits: Count | None = None,
    shared: bool = False,
    wait: Duration | None = None,
    cost: Count | None = None,
    tenant: str | None = None,
    weight: Count | None = None,
    choice: str | None = None,
) -> Rule:
    """A lock or a concurrency slot, for `reserve`, `limit` and the middleware, which renew its `lease`.

    `permits` lets in that many holders, and `shared` makes it a read lock. The call waits up to `wait`.
    `cost` is how many of the permits the holder takes, by default 1.
    `tenant`, `weight` and `choice` are as in `fixed`.
    """
    values = {"PERMITS": whole(permits), "COST": whole(cost), "WEIGHT": whole(weight), "CHOICE": choice}
    return _rule(["LOCK", _time(lease)], {"SHARED": shared}, wait, tenant, **values)
