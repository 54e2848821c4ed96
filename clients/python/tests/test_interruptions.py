"""A signal handler, such as Celery's soft time limit, can raise an ordinary exception at any line."""

import itertools
import linecache
import sys
from pathlib import Path

import pytest
import redis
from servers import eventually

import redis_rl
from redis_rl import RL, LockRefused, rules

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")

LIBRARY = str(Path(redis_rl.__file__).parent)
BLOCKS = {
    "lock": lambda rl: rl.lock("k", lease="1h"),
    "once": lambda rl: rl.once("k", "1h", lease="1h"),
    "reserve": lambda rl: rl.reserve({"k": rules.lock("1h"), "cost": rules.fixed(9, "1h")}, wait=60),
}


class TimeLimit(Exception):
    pass


def enters(block, interrupt_at_line):
    """Raises at that line of the library, counting from the block's start. False if there is no such line."""
    lines = itertools.count()

    def trace(frame, event, _argument):
        if not frame.f_code.co_filename.startswith(LIBRARY):
            return None
        # The interpreter runs no signal handler between the end of a `with` and the release of its lock.
        is_lock = "with self._lock" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and not is_lock and next(lines) == interrupt_at_line:
            raise TimeLimit
        return trace

    sys.settrace(trace)
    try:
        with block:
            sys.settrace(None)
    except TimeLimit:
        return False
    finally:
        sys.settrace(None)
    return True


@pytest.mark.parametrize("kind", BLOCKS)
def test_an_error_at_any_line_before_the_block_gives_everything_back(server, kind):
    with redis.Redis.from_url(server.url) as observer:
        for line in itertools.count():
            with redis.Redis.from_url(server.url) as client:
                if enters(BLOCKS[kind](RL(client, when_down="refuse")), line):
                    break
            assert not observer.exists("k") and observer.get("cost") in (None, b"0"), line
    assert line > 50


def test_an_error_at_any_line_of_a_wait_leaves_the_queue(server):
    server.run("RL.LOCK", "k", "ann", "1h")
    with redis.Redis.from_url(server.url) as observer, pytest.raises(LockRefused):
        for line in itertools.count():
            with redis.Redis.from_url(server.url) as client:
                assert not enters(RL(client, when_down="refuse").lock("k", wait=0.02), line)
            assert observer.info("rl")["rl_waiters"] == 0, line
    eventually("the readers have gone", lambda: not server.info("blocked_clients"))
