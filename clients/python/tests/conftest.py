import asyncio
import inspect

import pytest
import redis
import servers

from redis_rl import RL


@pytest.fixture
def rl(server):
    with redis.Redis.from_url(server.url) as client:
        yield RL(client, when_down="refuse")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    asyncio.run(asyncio.wait_for(pyfuncitem.obj(**arguments), servers.PATIENCE_S))
    return True
