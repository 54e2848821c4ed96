#!/usr/bin/env bash
# `lint` checks all Go code of the repository. `test` tests the library on real servers, which needs
# the built module; RL_SERVER names another server program.
set -euo pipefail
cd "$(dirname "$0")/../.."

case ${1:-} in
  lint)
    scripts/setup.sh go
    for module in clients/go clients/go/neighbours clients/go/recipes examples/go examples/orders/go benches/clients/go; do
      # This is the gofmt of the Go version that the module asks for.
      unformatted=$("$(go env -C "$module" GOROOT)/bin/gofmt" -l "$module")
      [ -z "$unformatted" ] || { echo "gofmt would change: $unformatted" >&2; exit 1; }
      go vet -C "$module" ./...
      go mod tidy -C "$module" -diff
    done ;;
  test)
    scripts/setup.sh go server
    [ -e target/release/libredis_rl.so ] || make build
    for module in clients/go clients/go/neighbours clients/go/recipes; do
      go test -C "$module" -race -count=1 -parallel=4 -timeout=8m "${@:2}" ./...
    done ;;
  *) echo "usage: check.sh lint|test" >&2; exit 2 ;;
esac
