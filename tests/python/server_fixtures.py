"""Servers for these tests and for the library's. pyproject.toml loads this as a plugin of pytest."""

import pytest
import servers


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
