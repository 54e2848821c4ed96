"""Names for receipts, which in a cluster must be in the slot of their keys."""

import functools
import itertools
import re
import uuid

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from ._arguments import Name, as_sent


def new_receipt(key: Name) -> str:
    """It starts as the key does, so that an ACL's key pattern covers both."""
    slot, unique = key_slot(as_sent(key)), uuid.uuid4().hex
    text = as_sent(key).decode(errors="ignore")
    name = f"{text}:{{{text}}}:{unique}"
    if key_slot(name.encode()) == slot:
        return name
    # A key that is empty, is not text, or has a stray brace cannot be its own hash tag.
    return f"{re.split('[{}]', text)[0]}:{{{_hash_tags()[slot]}}}:{unique}"


@functools.cache
def _hash_tags() -> dict[int, int]:
    """For each slot, a number whose digits hash to it."""
    tags: dict[int, int] = {}
    numbers = itertools.count()
    while len(tags) < REDIS_CLUSTER_HASH_SLOTS:
        number = next(numbers)
        tags.setdefault(key_slot(b"%d" % number), number)
    return tags
