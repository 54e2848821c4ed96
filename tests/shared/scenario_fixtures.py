"""The fixtures of the scenarios. pytest.ini loads this as a plugin."""

from contextlib import ExitStack
from functools import partial

import pytest
from programs import PROGRAM, Library, LockProgram
from stage import set_up


@pytest.fixture(scope="session")
def stages():
    with ExitStack() as stack:
        known = {}
        yield (
            lambda topology: (
                known.get(topology) or known.setdefault(topology, stack.enter_context(set_up(topology)))
            )
        )


@pytest.fixture
def stage(stages, topology):
    stage = stages(topology)
    stage.reset()
    return stage


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect_to(player, stack):
    """Starts the player's program, and gives the function that sends it a step."""

    def start(topology, port, when_down="refuse", timeout_ms=2_000, **settings):
        program = LockProgram() if player == PROGRAM else Library(player)
        stack.callback(program.kill)
        settings |= {"when_down": when_down, "timeout_ms": timeout_ms}
        program.send("connect", topology=topology, port=port, **settings).value()
        return program.send

    return start


@pytest.fixture
def connect(stage, topology, connect_to):
    return partial(connect_to, topology, stage.port)
