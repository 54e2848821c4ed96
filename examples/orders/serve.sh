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
  node | go | java) serve=("examples/orders/$client/serve.sh") ;;
  *)
    echo "CLIENT must be python, node, go or java, not '$client'" >&2
    exit 2
    ;;
esac

[ -z "${REDIS_URL:-}" ] || exec "${serve[@]}"
exec target/release/redis-rl sandbox ${RL_SERVER:+--server "$RL_SERVER"} -- "${serve[@]}"
