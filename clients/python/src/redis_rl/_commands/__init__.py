"""A method for each command of the module."""

from .leases import LeaseCommands
from .limits import LimitCommands
from .operators import OperatorCommands


class Commands(LimitCommands, LeaseCommands, OperatorCommands):
    """They are coroutines, which `RL` runs to their end and `AsyncRL` hands to its caller."""
