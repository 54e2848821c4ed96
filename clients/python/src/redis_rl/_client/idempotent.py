"""`@rl.idempotent(...)`."""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._arguments import as_sent
from .._errors import ResultNotKept
from .._leases.claims import Once
from .._observer import log
from . import json_results
from .templates import Call, Template


class Serializer(NamedTuple):
    """`dumps` turns a result into text or bytes, and `loads` turns those bytes back into the result."""

    dumps: Callable[[Any], str | bytes]
    loads: Callable[[bytes], Any]


JSON = Serializer(json_results.dumps, json_results.loads)


@dataclass(frozen=True)
class IdempotentGuard:
    """Runs the first call with each key, and gives later ones its result."""

    # Takes a key and a `fingerprint`.
    make_once: Callable[..., Once]
    key: Template
    fingerprint: Template
    serializer: Serializer

    def run(self, call: Call) -> Any:
        with self._once(call) as once:
            return self._keep(once, call.run()) if once else self._replay(once)

    async def run_async(self, call: Call) -> Any:
        async with self._once(call) as once:
            return self._keep(once, await call.run()) if once else self._replay(once)

    def _once(self, call: Call) -> Once:
        text = call.key(self.fingerprint)
        return self.make_once(
            call.idempotency_key(self.key), fingerprint=text and hashlib.sha256(text.encode()).digest()
        )

    def _replay(self, once: Once) -> Any:
        if once.result is None:
            raise ResultNotKept(once.key)
        return self.serializer.loads(once.result)

    def _keep(self, once: Once, value: Any) -> Any:
        if inspect.iscoroutine(value):
            value.close()
            once.release()
            raise TypeError("the function gave a coroutine; put `idempotent` directly on the `async def`")
        try:
            once.result = as_sent(self.serializer.dumps(value))
        except Exception as error:
            # The work is done, so its caller gets the result.
            log.warning("%r is recorded without its result: %s", once.key, error)
        return value
