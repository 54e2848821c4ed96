# To be sourced: starts a server with the module on $socket, which lives only as long as the script.

scratch=$(mktemp -d)
socket=$scratch/socket
"${RL_SERVER:-redis-server}" redis.conf --port 0 --unixsocket "$socket" >"$scratch/log" &
server=$!
trap 'kill "$server" 2>/dev/null || true; wait "$server"; rm -rf "$scratch"' EXIT

until redis-cli -s "$socket" PING >/dev/null 2>&1; do
  kill -0 "$server" 2>/dev/null || { cat "$scratch/log" >&2; exit 1; }
  sleep 0.05
done
