"""The most instructions that a call should take, as a multiple of SET on the same server."""

import cases

REFUSALS = {case.name: 0.86 for case in cases.REFUSALS}
# The server's own work decides the cost of a lock and of a claim, so they keep the figures of 0.1.0.
REDIS_7 = REFUSALS | {
    cases.FIXED.name: 1.15,
    cases.BUCKET.name: 1.3,
    cases.THROTTLE.name: 1.3,
    cases.SHORT_LOG.name: 1.5,
    cases.LONG_LOG.name: 1.5,
    cases.ALL.name: 3.3,
    cases.LOCK.name: 1.45,
    cases.RELEASE.name: 1.4,
    cases.REQUEST_CLAIM.name: 1.4,
    cases.REQUEST_COMMIT.name: 1.4,
    cases.PAGE.name: 1.4,
    cases.PAGE_CLAIM.name: 1.58,
    cases.PAGE_COMMIT.name: 1.4,
}
REDIS_8 = REDIS_7 | {cases.LOCK.name: 1.55, cases.REQUEST_CLAIM.name: 1.48}

# Each of these rows is the mean of two calls that are always sent in turn.
MEANS = {
    "Mean of lock and release": (cases.LOCK, cases.RELEASE),
    "Mean of claim and commit, request": (cases.REQUEST_CLAIM, cases.REQUEST_COMMIT),
    "Mean of claim and commit, page": (cases.PAGE_CLAIM, cases.PAGE_COMMIT),
}
VALKEY = REFUSALS | {
    cases.FIXED.name: 0.95,
    cases.BUCKET.name: 1.1,
    cases.SHORT_LOG.name: 1.1,
    cases.LONG_LOG.name: 1.1,
    cases.PAGE.name: 1.2,
    cases.ALL.name: 2.9,
    **dict(zip(MEANS, [1.05, 1.35, 1.35], strict=True)),
}


def on(server_name: str) -> dict[str, float]:
    if server_name.startswith("Valkey"):
        return VALKEY
    return REDIS_7 if server_name.startswith("Redis 7") else REDIS_8
