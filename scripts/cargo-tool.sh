#!/usr/bin/env bash
# Installs the cargo subcommand $1 if it is missing.
set -euo pipefail

if ! cargo "$1" --version >/dev/null 2>&1; then
  echo "Installing with cargo: cargo-$1"
  cargo install --locked "cargo-$1"
fi
