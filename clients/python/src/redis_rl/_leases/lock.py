"""`with rl.lock(...)`."""

from .._arguments import Name, as_sent
from .._commands import Commands
from .._commands.leases import Terms, lock_reply
from .._durations import Duration
from .._errors import LeaseLost, LockRefused
from .block import ErrorType
from .lease import Lease, OnLost


class Lock(Lease):
    # Above every earlier fence of this key. Pass it to whatever the lock guards.
    fence: int

    def __init__(
        self,
        commands: Commands,
        key: Name,
        lease: Duration,
        terms: Terms,
        reenter: "Lock | None",
        on_lost: OnLost,
    ) -> None:
        if reenter and as_sent(reenter.key) != as_sent(key):
            raise ValueError("reenter must be a lock on the same key")
        super().__init__(commands, key, lease, on_lost)
        self._terms = terms
        self._reenter = reenter

    @property
    def _is_held(self) -> bool:
        return self._was_granted and not self._over.is_set() and not self._is_inherited

    async def _acquire(self) -> bool:
        # An inner block takes the outer one's owner, and keeps its own as the id of its hold.
        self._hold_id = self.owner
        # The owner of a block that has ended would let in everybody who has that block.
        outer = self._reenter if self._reenter and self._reenter._is_held else None
        if outer:
            self.owner = outer.owner
        question = self._commands._lock_question(
            self.key, self.owner, self._lease_s, self._hold_id, self._terms
        )
        is_granted, self.fence, *_ = reply = await self._ask(question)
        if not is_granted:
            raise LockRefused(lock_reply(reply))
        # The outer hold had lapsed, and its renewals would now succeed again on this new one.
        if outer and outer.fence != self.fence:
            outer._lose()
        return True

    async def _exit(self, error_type: ErrorType) -> None:
        await self._give_up_locks()
        if self._is_known_lost and not error_type:
            raise LeaseLost(self.key)
