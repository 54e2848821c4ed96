"""Finding out, before the first wait, whether the server and the ACL user have inboxes."""

import logging

from redis.exceptions import NoPermissionError

from .._arguments import Word
from .._errors import ModuleMissing, Unavailable
from .._runtime.io import IO
from .link import Link

log = logging.getLogger("redis_rl")


async def try_a_read(link: Link, key: Word | None, is_resend: bool = False) -> None:
    await link.call("RL.INBOX", key, "none", 0, 0, is_resend=is_resend)


class InboxCheck:
    """Calls that start together share one question, and its failure."""

    def __init__(self, io: IO, link: Link) -> None:
        self._link = link
        self._one_at_a_time = io.Gate(1)
        self._failures = 0
        self._last_failure = Unavailable()

    async def is_usable(self, key: Word | None, is_resend: bool) -> bool:
        inbox, failures_before = self._link.inbox(), self._failures
        async with self._one_at_a_time:
            if inbox.is_usable is not None:
                return inbox.is_usable
            if self._failures > failures_before:
                raise type(self._last_failure)(*self._last_failure.args)
            try:
                inbox.is_usable = await self._ask(key, is_resend)
            except Unavailable as outage:
                self._failures += 1
                # A copy, since the error would keep the pool alive through its traceback.
                self._last_failure = type(outage)(*outage.args)
                raise
            return inbox.is_usable

    async def _ask(self, key: Word | None, is_resend: bool) -> bool:
        try:
            await try_a_read(self._link, key, is_resend)
            return True
        except ModuleMissing:
            cure = "The server does not know RL.INBOX; load redis-rl 0.3.0 or later"
        except NoPermissionError as denial:
            # A denied key says nothing of the command.
            if "rl.inbox" not in str(denial).lower():
                raise
            cure = "The ACL user may not run RL.INBOX; give it +rl.inbox +rl.cancel"
        log.warning("each waiting call blocks a connection, and further ones queue for one. %s", cure)
        return False
