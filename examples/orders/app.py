"""An orders API with a rate limit, an idempotent payment, a guarded export, a locked job and a chat."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import redis.asyncio
from fastapi import Body, FastAPI, Header, HTTPException, Query, Request
from starlette.types import Scope

from redis_rl import AsyncRL, add_error_handlers, rules
from redis_rl.asgi import IdempotencyMiddleware, RateLimitMiddleware

client = redis.asyncio.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
rl = AsyncRL(client, when_down="allow")

# These stand in for a database.
orders: list[dict[str, int | str]] = []
report = {"fence": 0, "total_cents": 0}


def caller(scope: Scope) -> str:
    """A real API would take this from its authentication. A stranger has no name, and so cannot pay."""
    return Request(scope).headers.get("x-user", "")


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    yield
    # A settlement that met an outage is still being tried, and needs the client.
    await rl.aclose()
    await client.aclose()


app = FastAPI(lifespan=lifespan)
add_error_handlers(app)
app.add_middleware(IdempotencyMiddleware, rl=rl, caller=caller)
# Added last, so it runs first.
app.add_middleware(
    RateLimitMiddleware, rl=rl, rules=lambda scope: {f"rate:{caller(scope)}": rules.slide(10, "1m")}
)


@app.post("/orders", status_code=201)
async def pay(
    request: Request, cents: Annotated[int, Body(embed=True, gt=0)], idempotency_key: Annotated[str, Header()]
) -> dict[str, int | str]:
    """Naming the header makes it required. The middleware does the rest."""
    orders.append({"id": len(orders) + 1, "user": caller(request.scope), "cents": cents})
    return orders[-1]


@app.get("/export")
async def export(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=10**9)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> list[dict[str, int | str]]:
    user = caller(request.scope)
    async with rl.page(f"export:{user}", limit, offset, "1h", max_limit=500):
        return [order for order in orders if order["user"] == user][offset : offset + limit]


@app.post("/report")
async def make_report() -> dict[str, int]:
    async with rl.lock("job:report", wait=0) as lock:
        total_cents = sum(int(order["cents"]) for order in orders)
        await asyncio.sleep(2)  # A slow job.
        # In SQL: UPDATE report SET ... WHERE fence <= :fence
        if lock.fence < report["fence"]:
            raise HTTPException(409, "a later run has written the report")
        report.update(fence=lock.fence, total_cents=total_cents)
        return {"total_cents": total_cents}


@app.post("/chat")
async def chat(
    request: Request,
    max_tokens: Annotated[int, Body(ge=1, le=10**9)],
    seconds: Annotated[float, Body(ge=0, le=60)],
) -> dict[str, int]:
    # The braces keep both keys on one node of a cluster.
    running, tokens = (f"{{chat:{caller(request.scope)}}}:{name}" for name in ("running", "tokens"))
    limits = {running: rules.lock(permits=2), tokens: rules.slide(1_000, "1m", cost=max_tokens)}
    async with rl.reserve(limits) as reservation:
        await asyncio.sleep(seconds)  # A model writes its answer.
        reservation.report(tokens, max_tokens // 2)
    return {"tokens": max_tokens // 2}
