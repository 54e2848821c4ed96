import asyncio
import inspect

import pytest
import redis
import servers

from redis_rl import RL


@pytest.fixture(scope="session")
def shared_server():
    with servers.server("rl.cl-throttle yes") as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.run("FLUSHALL")
    return shared_server


@pytest.fixture
def own_server():
    """For a test that harms it."""
    with servers.server() as server:
        yield server


@pytest.fixture(scope="session")
def shared_cluster():
    with servers.cluster() as nodes:
        yield nodes


@pytest.fixture
def cluster(shared_cluster):
    for node in shared_cluster:
        node.run("FLUSHALL")
    return shared_cluster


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
