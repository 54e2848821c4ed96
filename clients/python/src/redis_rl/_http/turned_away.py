"""How the limit middleware tells an Idempotency-Key middleware around it that no handler has run."""

from collections.abc import MutableMapping
from typing import Any

_KEY = "redis_rl.turned_away"


class TurnedAway:
    """Kept in the scope or the environ. Middleware in between may copy those, and the copy shares this."""

    # That of the refusal. The user's `on_refusal` may send another.
    status: int | None = None


def watch_for_turning_away(request: MutableMapping[str, Any]) -> TurnedAway:
    turned_away: TurnedAway = request.setdefault(_KEY, TurnedAway())
    return turned_away


def note_turning_away(request: MutableMapping[str, Any], status: int) -> None:
    if turned_away := request.get(_KEY):
        turned_away.status = status
