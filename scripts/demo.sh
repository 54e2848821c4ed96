#!/usr/bin/env bash
# A tour of the five commands. `make demo` runs it in a sandbox.
set -euo pipefail

section() { printf '\n%s\n  %s\n\n' "$1" "$2"; }
# The reply must match the pattern $1.
show() {
  local expected=$1 remark=$2 reply
  shift 2
  reply=$(redis-cli -u "$REDIS_URL" --json "$@")
  printf '  > %s\n    %-36s # %s\n' "$*" "$reply" "$remark"
  # shellcheck disable=SC2053
  [[ ${reply//[][\"]/} == $expected ]] || { echo "This reply is wrong. It should be like $expected" >&2; exit 1; }
}

section "RL.FIXED: 2 requests per 10 seconds" "[allowed, limit, remaining, retry_after_ms, reset_after_ms]"
show '1,2,1,0,*' "allowed" RL.FIXED api:alice 2 10s
show '1,2,0,0,*' "allowed, none left" RL.FIXED api:alice 2 10s
show '0,2,0,*' "refused, with the time to wait" RL.FIXED api:alice 2 10s

section "RL.SLIDE: at most 10 units in any minute" "the same reply"
show '1,10,3,0,*' "7 units charged" RL.SLIDE api:bob 10 1m COST 7
show '0,10,3,*' "4 do not fit, so nothing is charged" RL.SLIDE api:bob 10 1m COST 4
show '1,10,0,0,*' "3 do" RL.SLIDE api:bob 10 1m COST 3

section "RL.PAGE: each page of an export once an hour" "[allowed, status, page, next_offset, retry_after_ms, reset_after_ms]"
show '1,ok,1,100,*' "rows 0 to 99" RL.PAGE export:app1 100 0 1h MAXLIMIT 500
show '0,repeat,*' "the same rows again" RL.PAGE export:app1 100 0 1h MAXLIMIT 500
show '0,ahead,*' "this would skip rows" RL.PAGE export:app1 100 300 1h MAXLIMIT 500
show '1,ok,2,200,*' "the next page" RL.PAGE export:app1 100 100 1h MAXLIMIT 500

section "RL.IDEM: a payment runs once" "[proceed, status, attempt, retry_after_ms, result]"
show '1,new,1,*' "worker-1 does the work" RL.IDEM pay:42 1d OWNER worker-1
show '0,busy,*' "a duplicate, while it runs" RL.IDEM pay:42 1d OWNER worker-2
show '1' "the result is stored" RL.COMMIT pay:42 worker-1 RESULT charged
show '0,done,*,charged' "a duplicate gets that result" RL.IDEM pay:42 1d OWNER worker-2

section "RL.LOCK: one holder at a time" "[1, fence, holds, lease_ms] or [0, 0, 0, retry_after_ms]"
show '1,*,1,30000' "alice has it" RL.LOCK job alice 30s ID 1
show '0,0,0,*' "bob does not" RL.LOCK job bob 30s ID 1
show '0' "bob cannot release it either" RL.RELEASE job bob ID 1
show '1' "alice can" RL.RELEASE job alice ID 1
show '1,*,1,30000' "bob has it, with a higher fence" RL.LOCK job bob 30s ID 1

printf '\nTry them yourself: make run\n'
