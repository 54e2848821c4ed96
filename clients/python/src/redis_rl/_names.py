"""Names for owners, and for receipts, which in a cluster must be in the slot of their keys."""

import functools
import itertools
import os
import re
import socket

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from ._arguments import Name, as_sent

MAX_LABEL_BYTES = 64
MAX_HOST_BYTES = 50
MAX_HEAD_BYTES = 128
# A receipt is also the owner of its locks.
MAX_RECEIPT_BYTES = 256


def cut(name: Name, most_bytes: int) -> str:
    return as_sent(name)[:most_bytes].decode(errors="ignore")


@functools.lru_cache(maxsize=64)
def _label_as_sent(label: str | None, pid: int) -> str:
    """Asking for the host's name lets other threads run, which costs far more than the question."""
    return cut(label or f"{cut(socket.gethostname(), MAX_HOST_BYTES)}:{pid}", MAX_LABEL_BYTES)


def new_owner(label: str | None) -> str:
    return f"{_label_as_sent(label, os.getpid())}:{os.urandom(16).hex()}"


def new_receipt(key: Name, label: str | None) -> str:
    """It starts as the key does, so that an ACL's key pattern covers both."""
    slot, head, owner = key_slot(as_sent(key)), cut(key, MAX_HEAD_BYTES), new_owner(label)
    for name in (f"{head}:{owner}", f"{head}:{{{head}}}:{owner}"):
        if key_slot(name.encode()) == slot and len(name.encode()) <= MAX_RECEIPT_BYTES:
            return name
    # A key that is empty, long, not text, or has a stray brace cannot be its own hash tag.
    return f"{re.split('[{}]', head)[0]}:{{{_hash_tags()[slot]}}}:{owner}"


@functools.cache
def _hash_tags() -> dict[int, int]:
    """For each slot, a number whose digits hash to it."""
    tags: dict[int, int] = {}
    numbers = itertools.count()
    while len(tags) < REDIS_CLUSTER_HASH_SLOTS:
        number = next(numbers)
        tags.setdefault(key_slot(b"%d" % number), number)
    return tags
