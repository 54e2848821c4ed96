"""A method for each command of the module."""

from ._lease_commands import LeaseCommands
from ._limit_commands import LimitCommands
from ._operator_commands import OperatorCommands


class Commands(LimitCommands, LeaseCommands, OperatorCommands):
    """They are coroutines, which `RL` runs to their end and `AsyncRL` hands to its caller."""
