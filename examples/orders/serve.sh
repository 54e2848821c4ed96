#!/usr/bin/env bash
# Serves the API of CLIENT on PORT until Ctrl-C. `make orders` runs this from the top of the repository.
set -euo pipefail

client=${CLIENT:-python}
export PORT=${PORT:-8000}

case $client in
  python)
    serve=(env PYTHONPATH=clients/python/src "${PYTHON:-target/venv/bin/python}" -m uvicorn
      --app-dir examples/orders --port "$PORT" app:app)
    ;;
  node | go) serve=("examples/orders/$client/serve.sh") ;;
  *)
    echo "CLIENT must be python, node or go, not '$client'" >&2
    exit 2
    ;;
esac

[ -z "${REDIS_URL:-}" ] || exec "${serve[@]}"

source scripts/scratch-server.sh
# Not every client reads the URL of a unix socket, so the server also gets a port that is free.
for redis_port in $(seq $((20000 + RANDOM % 10000)) 30100); do
  if [ "$(redis-cli -s "$socket" CONFIG SET port "$redis_port")" = OK ]; then
    REDIS_URL="redis://127.0.0.1:$redis_port" "${serve[@]}"
    exit
  fi
done
echo "found no free port for Redis" >&2
exit 1
