"""WSGI middleware, for Flask, Django and the like."""

from ._idempotency import IdempotencyMiddleware
from ._rate_limit import RateLimitMiddleware

__all__ = ["IdempotencyMiddleware", "RateLimitMiddleware"]
