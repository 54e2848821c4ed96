#!/usr/bin/env bash
# Builds the module and the program for Linux with glibc 2.17, and prints the folder that holds them.
# Usage: cross-build.sh x86_64|aarch64 [--module-only]
set -euo pipefail

# Zig brings the headers and the symbols of every glibc, so the build does not depend on this machine's.
GLIBC=2.17
ZIG_PACKAGES=('cargo-zigbuild==0.24.*' 'ziglang==0.17.*')
CONDA_RUST=1.94.0

target_dir=target
target=$1-unknown-linux-gnu
cache="${XDG_CACHE_HOME:-$HOME/.cache}/redis-rl"

install_zig() {
  [ ! -x "$cache/zig/bin/cargo-zigbuild" ] || return 0
  scripts/setup.sh python
  echo "Installing with pip into $cache/zig: ${ZIG_PACKAGES[*]}"
  python3 -m venv "$cache/zig"
  "$cache/zig/bin/pip" install --quiet "${ZIG_PACKAGES[@]}"
}

# Rust's standard library for the target comes from conda-forge with its own compiler, or from rustup.
find_rust() {
  [ ! -d "$(rustc --print target-libdir --target "$target")" ] || return 0
  if command -v micromamba >/dev/null; then
    local prefix="$cache/rust-$CONDA_RUST-$1"
    if [ ! -d "$prefix/lib/rustlib/$target" ]; then
      echo "Installing Rust $CONDA_RUST for $target from conda-forge into $prefix"
      micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
        "rust=$CONDA_RUST" "rust-std-$target=$CONDA_RUST"
    fi
    export RUSTC="$prefix/bin/rustc"
    # Two compilers can share nothing that they build.
    target_dir=target/rust-$CONDA_RUST
  elif command -v rustup >/dev/null; then
    echo "Installing with rustup: $target"
    rustup target add "$target"
  else
    echo "Installing Rust for $target needs rustup or micromamba."
    exit 1
  fi
}

build() {
  PATH="$cache/zig/bin:$PATH" cargo zigbuild --release --locked --target-dir "$target_dir" \
    --target "$target.$GLIBC" "$@"
}

{
  scripts/setup.sh build
  install_zig
  find_rust "$1"
  # One package at a time, so that the program adds no feature to a crate that the module uses.
  build --package redis-rl
  if [ "${2:-}" != --module-only ]; then
    source scripts/quick-profile.sh
    build --package redis-rl-cli
  fi
} >&2
echo "$target_dir/$target/release"
