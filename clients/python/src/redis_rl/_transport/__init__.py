"""Sending calls, judging their errors, waiting, and confirmation by replicas."""
