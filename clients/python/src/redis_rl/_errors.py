"""What this package raises, and which of redis-py's errors become what."""

import re

from redis import exceptions

from ._replies import IdemReply, LimitReply, LockReply, PageReply


class Refused(Exception):
    """The module said no to a `with` block or a decorated function. `reply` says why."""

    def __init__(self, reply: LimitReply | LockReply | IdemReply | PageReply) -> None:
        super().__init__(reply)
        self.reply = reply


class RateLimited(Refused):
    reply: LimitReply


class LockRefused(Refused):
    reply: LockReply


class RequestRefused(Refused):
    reply: IdemReply


class PageRefused(Refused):
    reply: PageReply


class ResultNotKept(Exception):
    """The request has run, but its result could not be stored. It does not run again."""


class LeaseLost(Exception):
    """The lease ended before the block did, so somebody else may have acted meanwhile."""


class Unavailable(exceptions.ConnectionError):
    """Redis could not be reached, or cannot decide now."""


class TimedOut(Unavailable):
    """The socket's timeout passed before the reply came."""


class PoolFull(Unavailable):
    """The client has no connection to spare."""


class NotReplicated(Unavailable):
    """Too few replicas confirmed a grant in time, so it was given back."""


class ModuleMissing(exceptions.RedisError):
    """The server does not know `command`."""

    def __init__(self, command: str) -> None:
        super().__init__(command)

    def __str__(self) -> str:
        version = " 0.2.0 or later" if self.args[0] in _COMMANDS_SINCE_0_2 else ""
        setting = " cl-throttle yes" if self.args[0] == "CL.THROTTLE" else ""
        return (
            f"the server does not know {self.args[0]}. Load redis-rl{version}: add the line "
            f"'loadmodule /path/to/libredis_rl.so{setting}' to redis.conf, and restart the server"
        )


class ModuleTooOld(exceptions.ResponseError):
    """The server's redis-rl does not know an option or a kind of rule."""


_COMMANDS_SINCE_0_2 = ("RL.BAN", "RL.UNBAN", "RL.OVERRIDE", "RL.TOP", "RL.SCAN", "RL.HELP")
# What 0.1.0 answers to the words that came after it. A later version lists them among those it expects.
_ANSWERS_OF_0_1 = re.compile(
    r"unknown option '(WAIT|SHADOW|GRAIN)'; expected COST(?!.*SHADOW)"
    r"|unknown option 'ROWS'; expected RESULT$"
    r"|must be FIXED, SLIDE or BUCKET and .*'LOCK "
)
_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.ReadOnlyError,
    exceptions.MasterDownError,
    exceptions.TryAgainError,
    exceptions.OutOfMemoryError,
    exceptions.SlotNotCoveredError,
)
# redis-py has no class of its own for these.
_OUTAGE_TEXTS = (
    "NOREPLICAS",
    "MISCONF",
    "UNBLOCKED",
    "BUSY ",
    "Redis Cluster cannot be connected",
    "All slots are not covered",
    "startup_nodes could not agree",
    "No targets were found",
    "The cluster has no default node",
)
_POOL_FULL_TEXTS = ("Too many connections", "No connection available.")
# A wrong password must not let every call through in silence.
_MISTAKES = (exceptions.AuthenticationError, exceptions.AuthorizationError)


def translated(error: Exception, command: str) -> Exception | None:
    text = str(error)
    if text.startswith("unknown command") or text.endswith("doesn't exist in Redis commands"):
        return ModuleMissing(command)
    if _ANSWERS_OF_0_1.search(text) and (command != "RL.ALL" or "'LOCK " not in text):
        return ModuleTooOld(f"{text}. This needs redis-rl 0.2.0 or later on the server")
    is_outage = isinstance(error, _OUTAGES) or text.startswith(_OUTAGE_TEXTS)
    # A cluster client wraps the cause.
    if not is_outage or any(isinstance(cause, _MISTAKES) for cause in (error, error.__cause__)):
        return None
    if isinstance(error, exceptions.MaxConnectionsError) or text in _POOL_FULL_TEXTS:
        return PoolFull(text)
    return TimedOut(text) if isinstance(error, exceptions.TimeoutError) else Unavailable(text)
