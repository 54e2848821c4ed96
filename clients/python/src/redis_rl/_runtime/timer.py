"""Starting a thread only once it is needed, since most blocks end before their first renewal."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from .fork import PerProcess
from .signals import ThreadSignal

# How soon the timer forgets work that is no longer needed, and ends if there is no other.
SWEEP_EVERY_S = 0.1


class _Plan(NamedTuple):
    due_at: float
    work: Callable[[], None]
    cancelled: ThreadSignal


class Timer:
    """Its own thread runs no work, so work that hangs holds up no other."""

    def __init__(self) -> None:
        # Each block takes this, which is faster than going through the condition.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._plans: list[_Plan] = []
        self._due: deque[_Plan] = deque()
        self._starting = 0
        self._is_running = False
        self._wakes_at = math.inf

    def start_at(self, due_at: float, work: Callable[[], None], cancelled: ThreadSignal) -> None:
        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._keep_time, name="redis-rl-timer", daemon=True).start()
                self._is_running, self._wakes_at = True, time.monotonic() + SWEEP_EVERY_S
            self._plans.append(_Plan(due_at, work, cancelled))
            if due_at < self._wakes_at:
                self._wakes_at = due_at
                self._changed.notify_all()

    def _keep_time(self) -> None:
        while True:
            with self._lock:
                while (left_s := self._wakes_at - time.monotonic()) > 0:
                    self._changed.wait(min(left_s, SWEEP_EVERY_S))
                now = time.monotonic()
                plans, self._plans = self._plans, []
                for plan in plans:
                    if not plan.cancelled.is_set():
                        (self._due if plan.due_at <= now else self._plans).append(plan)
                if not (self._plans or self._due or self._starting):
                    self._is_running = False
                    return
                self._wakes_at = min([now + SWEEP_EVERY_S, *(plan.due_at for plan in self._plans)])
            self._start_due()

    def _start_due(self) -> None:
        while self._start_next():
            pass

    def _start_next(self) -> bool:
        with self._lock:
            if not self._due:
                return False
            plan = self._due.popleft()
            self._starting += 1
        try:
            if not plan.cancelled.is_set():
                threading.Thread(target=self._run, args=(plan,), name="redis-rl", daemon=True).start()
            return True
        except (RuntimeError, MemoryError):
            # The system has no thread to spare, so the next sweep tries again.
            self._due.append(plan)
            return False
        finally:
            with self._lock:
                self._starting -= 1

    def _run(self, plan: _Plan) -> None:
        # Each start waits for its thread to run. In a busy program, the timer alone would fall behind.
        if self._start_next():
            self._start_next()
        plan.work()


timer = PerProcess(Timer)

# A later descendant can get the process id of one that has ended, but has none of its threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=timer.forget)
