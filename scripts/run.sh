#!/usr/bin/env bash
# Runs a server with the module in the foreground, on PORT or the first free port from 6379.
set -euo pipefail

is_taken() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

port=${PORT:-6379}
if ! [[ $port =~ ^[1-9][0-9]{0,4}$ ]] || ((port > 65535)); then
  echo "PORT must be a number from 1 to 65535, not '$port'." >&2
  exit 2
fi
while is_taken "$port"; do
  if [ -n "${PORT:-}" ]; then
    echo "Port $port is taken. Choose another with PORT=, or leave PORT out to get a free one." >&2
    exit 1
  fi
  echo "Port $port is taken; trying the next."
  port=$((port + 1))
done

cat <<TEXT

Starting Redis with redis-rl. It keeps its keys in appendonlydir-$port. Ctrl-C stops it. In another terminal:

    redis-cli -p $port --json
    RL.FIXED api:alice 2 10s

TEXT
# Two servers must not write to one AOF.
exec "${RL_SERVER:-redis-server}" redis.conf --port "$port" --appenddirname "appendonlydir-$port" --loglevel warning
