#!/usr/bin/env bash
# Serves the API on PORT, with the Redis at REDIS_URL. `make orders CLIENT=go` runs this.
set -euo pipefail
cd "$(dirname "$0")/../../.."

scripts/setup.sh go
# Unlike `go run`, this leaves no parent between a signal and the server.
go build -C examples/orders/go -o "$PWD/target/go/orders" .
exec target/go/orders
