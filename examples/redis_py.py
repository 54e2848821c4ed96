"""The five commands through redis-py alone. Run it twice to see them refuse."""

import os
import uuid
from typing import Any

import redis

url = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379")
client: Any = (redis.RedisCluster if os.environ.get("REDIS_CLUSTER") else redis.Redis).from_url(
    url, decode_responses=True
)
call = client.execute_command

for command, key in [("RL.FIXED", "rate:fixed:ann"), ("RL.SLIDE", "rate:slide:ann")]:
    allowed, _, remaining, retry_after_ms, _ = call(command, key, 1, "1m")
    print(command, f"allowed, {remaining} left" if allowed else f"refused for {retry_after_ms} ms")

# Each attempt makes up its owner before the call, so a resent call has no second effect.
owner = str(uuid.uuid4())
allowed, status, *_ = call("RL.PAGE", "export:ann", 100, 0, "1h", "MAXLIMIT", 500, "OWNER", owner)
print("RL.PAGE", status)
if allowed:
    # Fetch the rows here. If that fails, send RL.RELEASE instead.
    call("RL.COMMIT", "export:ann", owner)

owner = str(uuid.uuid4())
proceed, status, _, _, result = call("RL.IDEM", "pay:42", "1d", "FINGERPRINT", "9.99 EUR", "OWNER", owner)
if proceed:
    result = "charged"  # Take the payment here. If that fails, send RL.RELEASE instead.
    if not call("RL.COMMIT", "pay:42", owner, "RESULT", result):
        raise SystemExit("the lease ran out, and another worker took over")
print("RL.IDEM", status, result)

owner, hold = str(uuid.uuid4()), str(uuid.uuid4())
granted, fence, *_ = call("RL.LOCK", "job:report", owner, "30s", "ID", hold, "WAIT", "2s")
if granted:
    try:
        print("RL.LOCK held, with fence", fence)
    finally:
        call("RL.RELEASE", "job:report", owner, "ID", hold)
