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


class Unreachable(Unavailable):
    """No connection could be made, or it broke before the reply came."""


class TimedOut(Unreachable):
    """The socket's timeout passed before the reply came."""


class KnownOutage(Unavailable):
    """The call was not sent, since its node has not answered since an earlier call failed."""


class Unsure(Unavailable):
    """The call got no reply, although its node may well be up. So it never lifts a limit."""


class PoolFull(Unavailable):
    """The client has no connection to spare."""


class WaitFull(Unavailable):
    """The server has as many queued calls as `rl.max-waiters` allows."""


class NotReplicated(Unavailable):
    """Too few replicas confirmed a grant in time, so it was given back."""


class ModuleMissing(exceptions.RedisError):
    """The server does not know `command`."""

    def __init__(self, command: str) -> None:
        super().__init__(command)

    def __str__(self) -> str:
        setting = " cl-throttle yes" if self.args[0] == "CL.THROTTLE" else ""
        return (
            f"the server does not know {self.args[0]}. Load the redis-rl module of this library's version, "
            f"with the line 'loadmodule /path/to/libredis_rl.so{setting}' in redis.conf"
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
    "All slots are not covered",
    "startup_nodes could not agree",
    "No targets were found",
    "The cluster has no default node",
)
_NO_NODE_TEXT = "Redis Cluster cannot be connected"
# What a cluster client makes of any error reply to CLUSTER SLOTS.
_NO_SLOTS_TEXT = "Cluster mode is not enabled"
_POOL_FULL_TEXTS = ("Too many connections", "No connection available.")
# Replies that redis-py raises as a ConnectionError.
_REPLY_TEXTS = ("max number of clients", "The previous master is now a slave")
# A wrong password, a missing right or a bad certificate must not let every call through in silence.
# Sentinel's client gives them only as a part of its "No master found", and redis-py cuts some codes off.
_DENIALS = re.compile(
    r"NOPERM|WRONGPASS|NOAUTH|WAITFULL|Authentication(Error| required)|no permissions to"
    r"|invalid (username-)?password|already authenticated|without any password configured"
    r"|certificate|alert.(unknown.ca|handshake.failure)",
    re.IGNORECASE,
)
# In TLS 1.3 the server judges the client after the handshake, and its reset can overtake its reason.
_RESET = re.compile(r"while (reading|writing).*(reset by peer|Broken pipe|EOF occurred|Connection lost)")
_MISTAKES = (exceptions.AuthenticationError, exceptions.AuthorizationError)


def _unwrapped(error: BaseException) -> BaseException:
    """The error that a cluster client has hidden behind its own."""
    if str(error).startswith(_NO_NODE_TEXT) and error.__cause__:
        return _unwrapped(error.__cause__)
    if str(error).startswith(_NO_SLOTS_TEXT) and error.__context__:
        return error.__context__
    return error


def is_reply(error: Exception) -> bool:
    """Whether a server has sent this error."""
    cause = _unwrapped(error)
    kinds = (exceptions.ResponseError, exceptions.BusyLoadingError, *_MISTAKES)
    return isinstance(cause, kinds) or str(cause).startswith(_REPLY_TEXTS)


def is_from_the_server(outage: Unavailable) -> bool:
    return isinstance(outage.__cause__, Exception) and is_reply(outage.__cause__)


def may_have_run(outage: Unavailable) -> bool:
    """Whether the call may have reached the server, and only its reply is missing."""
    return not isinstance(outage, KnownOutage | PoolFull) and not is_from_the_server(outage)


def translated(error: Exception, command: str, uses_tls: bool = False) -> Exception | None:
    text, cause = str(error), _unwrapped(error)
    if text.startswith("unknown command") or text.endswith("doesn't exist in Redis commands"):
        return ModuleMissing(command)
    if isinstance(cause, exceptions.NoPermissionError):
        return exceptions.NoPermissionError(f"{cause}. Give the ACL user the rights that the manual lists")
    if str(cause).startswith("WAITFULL"):
        return WaitFull(str(cause))
    if isinstance(cause, _MISTAKES) or _DENIALS.search(text):
        return None
    if is_reply(error):
        is_outage = isinstance(cause, _OUTAGES) or str(cause).startswith(_OUTAGE_TEXTS)
        return Unavailable(text) if is_outage else None
    if uses_tls and _RESET.search(str(cause)):
        return Unsure(f"{text} The server also does that if it rejects this client's certificate.")
    # A flood can also use up the process's file descriptors.
    is_full = str(cause) in _POOL_FULL_TEXTS or "Too many open files" in text
    if is_full or isinstance(cause, exceptions.MaxConnectionsError):
        return PoolFull(text)
    if isinstance(cause, exceptions.TimeoutError):
        return TimedOut(text)
    if isinstance(cause, exceptions.ConnectionError) or text.startswith(_NO_NODE_TEXT):
        return Unreachable(text)
    return Unavailable(text) if isinstance(error, _OUTAGES) or text.startswith(_OUTAGE_TEXTS) else None
