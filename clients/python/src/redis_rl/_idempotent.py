"""`@rl.idempotent(...)`."""

import hashlib
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._claims import Once
from ._commands import log
from ._errors import ResultNotKept
from ._templates import Call, Template


@dataclass(frozen=True)
class IdempotentGuard:
    """Runs the first call with each key, and gives later ones its result."""

    # Takes a key and a `fingerprint`.
    make_once: Callable[..., Once]
    key: Template
    fingerprint: Template

    def run(self, call: Call) -> Any:
        with self._once(call) as once:
            return _keep(once, call.run()) if once else _replay(once)

    async def run_async(self, call: Call) -> Any:
        async with self._once(call) as once:
            return _keep(once, await call.run()) if once else _replay(once)

    def _once(self, call: Call) -> Once:
        text = call.key(self.fingerprint)
        return self.make_once(
            call.idempotency_key(self.key), fingerprint=text and hashlib.sha256(text.encode()).digest()
        )


def _replay(once: Once) -> Any:
    if once.result is None:
        raise ResultNotKept(once.key)
    return json.loads(once.result)


def _keep(once: Once, value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("the function gave a coroutine; put `idempotent` directly on the `async def`")
    try:
        once.result = json.dumps(value).encode()
    except Exception as error:
        # Raising would release the claim, and let the work be done again.
        log.warning("%r is recorded without its result: %s", once.key, error)
    return value
