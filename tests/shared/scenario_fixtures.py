"""The fixtures of the scenarios. pytest.ini loads this as a plugin."""

from contextlib import ExitStack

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
def connect(stage, player, topology):
    """Starts the player's program, and gives the function that sends it a step."""
    programs = []

    def start(when_down="refuse", timeout_ms=2_000, **settings):
        program = LockProgram() if player == PROGRAM else Library(player)
        programs.append(program)
        settings |= {"when_down": when_down, "timeout_ms": timeout_ms}
        program.send("connect", topology=topology, port=stage.port, **settings).value()
        return program.send

    yield start
    for program in programs:
        program.kill()
