"""A tracer wraps redis-py's own classes for good, so this runs in a process of its own."""

import subprocess
import sys

import servers

PROGRAM = """
import asyncio, sys
import redis, redis.asyncio, sentry_sdk
from sentry_sdk.integrations.redis import RedisIntegration
from redis_rl import RL, AsyncRL

# With no address, it sends nothing anywhere.
sentry_sdk.init(dsn="", default_integrations=False, integrations=[RedisIntegration()])
assert redis.Redis.execute_command.__module__.startswith("sentry_sdk")
settings = {"when_down": "refuse", "replicas": 1, "replica_timeout": 60}

async def main():
    rl = RL(redis.Redis.from_url(sys.argv[1]), **settings)
    native = AsyncRL(redis.asyncio.Redis.from_url(sys.argv[1]), **settings)
    with rl.lock("a"):
        async with native.lock("b"):
            print("both are held")

asyncio.run(main())
"""


def test_replicas_confirm_grants_under_sentry(own_server):
    with servers.replica_of(own_server):
        command = [sys.executable, "-c", PROGRAM, own_server.url]
        output = subprocess.check_output(command, cwd=servers.ROOT / "clients/python/src", text=True)
    assert output == "both are held\n" and own_server.info("cmdstat_wait")["calls"] == 2
