#!/usr/bin/env bash
# A tour of the five commands. `make demo` runs it in a sandbox.
set -euo pipefail

cli() { redis-cli -u "$REDIS_URL" --json "$@"; }

section() { printf '\n%s\n  %s\n\n' "$1" "$2"; }
show() {
  local remark=$1
  shift
  printf '  > %s\n    %-36s # %s\n' "$*" "$(cli "$@")" "$remark"
}

section "RL.FIXED: 2 requests per 10 seconds" "[allowed, limit, remaining, retry_after_ms, reset_after_ms]"
show "allowed" RL.FIXED api:alice 2 10s
show "allowed, none left" RL.FIXED api:alice 2 10s
show "refused, with the time to wait" RL.FIXED api:alice 2 10s

section "RL.SLIDE: at most 10 units in any minute" "the same reply"
show "7 units charged" RL.SLIDE api:bob 10 1m COST 7
show "4 do not fit, so nothing is charged" RL.SLIDE api:bob 10 1m COST 4
show "3 do" RL.SLIDE api:bob 10 1m COST 3

section "RL.PAGE: each page of an export once an hour" "[allowed, status, page, next_offset, retry_after_ms, reset_after_ms]"
show "rows 0 to 99" RL.PAGE export:app1 100 0 1h MAXLIMIT 500
show "the same rows again" RL.PAGE export:app1 100 0 1h MAXLIMIT 500
show "this would skip rows" RL.PAGE export:app1 100 300 1h MAXLIMIT 500
show "the next page" RL.PAGE export:app1 100 100 1h MAXLIMIT 500

section "RL.IDEM: a payment runs once" "[proceed, status, attempt, retry_after_ms, result]"
show "worker-1 does the work" RL.IDEM pay:42 1d OWNER worker-1
show "a duplicate, while it runs" RL.IDEM pay:42 1d OWNER worker-2
show "the result is stored" RL.COMMIT pay:42 worker-1 RESULT charged
show "a duplicate gets that result" RL.IDEM pay:42 1d OWNER worker-2

section "RL.LOCK: one holder at a time" "[1, fence, holds, lease_ms] or [0, 0, 0, retry_after_ms]"
show "alice has it" RL.LOCK job alice 30s ID 1
show "bob does not" RL.LOCK job bob 30s ID 1
show "bob cannot release it either" RL.RELEASE job bob ID 1
show "alice can" RL.RELEASE job alice ID 1
show "bob has it, with a higher fence" RL.LOCK job bob 30s ID 1

printf '\nTry them yourself: make run\n'
