"""A lease gets a thread only when its first renewal is due."""

import threading
from contextlib import ExitStack

import redis
from servers import eventually

from redis_rl import RL


def test_blocks_that_await_their_first_renewal_share_one_thread_which_then_ends(rl):
    threads = set(threading.enumerate())
    with ExitStack() as stack:
        for number in range(20):
            stack.enter_context(rl.lock(f"k{number}", lease=600))
        assert [thread.name for thread in set(threading.enumerate()) - threads] in ([], ["redis-rl-timer"])
    eventually("it has ended", lambda: "redis-rl-timer" not in [each.name for each in threading.enumerate()])


def test_short_leases_are_renewed_behind_a_long_one_and_a_hung_one(rl, server, own_server):
    def renewals():
        return (server.info("cmdstat_rl.extend") or {"calls": 0})["calls"]

    hung = RL(redis.Redis.from_url(own_server.url, socket_timeout=None), when_down="refuse")
    with rl.lock("long", lease=600), ExitStack() as stack:
        # Whether the hung lease outlasts its pause is beside the point.
        stack.callback(hung.lock("hung", lease=1.5).__enter__().__exit__, KeyError)
        own_server.run("CLIENT", "PAUSE", 60_000, "WRITE")
        stack.callback(own_server.run, "CLIENT", "UNPAUSE")
        eventually("a renewal hangs", lambda: own_server.info("blocked_clients") == 1)
        before = renewals()
        with ExitStack() as short:
            locks = [short.enter_context(rl.lock(f"k{number}", lease=0.9)) for number in range(20)]
            eventually("their first leases are past", lambda: renewals() >= before + 4 * len(locks))
            assert not any(lock.lost for lock in locks)


def test_a_renewal_that_found_no_thread_gets_one_later(rl):
    with rl.lock("k", lease=3) as lock:
        first_end = lock._confirmed_until
        # No system has room for such a stack, so every start fails.
        usual_bytes = threading.stack_size(2**60)
        try:
            eventually("its renewal is overdue", lambda: rl.info("k")["holders"][0]["lease_ms"] < 1_700)
            assert lock._confirmed_until == first_end
        finally:
            threading.stack_size(usual_bytes)
        eventually("it is renewed", lambda: lock._confirmed_until > first_end)
