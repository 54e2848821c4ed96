#!/usr/bin/env bash
# Installs what is missing for the given needs, saying first what it installs.
# Usage: setup.sh [build] [server] [python] [node] [go] [java] [curl] [valgrind] [faketime]
set -euo pipefail

has() { command -v "$1" >/dev/null 2>&1; }

has_libclang() {
  [ -n "${LIBCLANG_PATH:-}" ] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
    compgen -G '/usr/lib*/libclang.so*' >/dev/null || xcode-select -p >/dev/null 2>&1
}

has_python() { python3 -c 'import ensurepip, venv' >/dev/null 2>&1; }

manager=none
for candidate in brew dnf apt-get; do
  if has "$candidate"; then manager=$candidate; fi
done

packages=()
# The names of one thing for apt, dnf and Homebrew.
want() {
  local names
  case $manager in dnf) names=$2 ;; brew) names=$3 ;; *) names=$1 ;; esac
  read -ra names <<<"$names"
  packages+=(${names[@]+"${names[@]}"})
}

for need in "$@"; do
  case $need in
    build)
      has cc || want "gcc libc6-dev" gcc gcc
      has_libclang || want libclang-dev clang-devel llvm ;;
    server) { has "${RL_SERVER:-redis-server}" && has redis-cli; } || want "redis-server redis-tools" redis redis ;;
    python)
      has git || want git git git
      has_python || want "python3 python3-venv" python3 python ;;
    node) has npm || want "nodejs npm" "nodejs npm" node ;;
    go)
      # The race detector needs a C compiler.
      has cc || want "gcc libc6-dev" gcc gcc
      has go || want golang-go golang go ;;
    java)
      has javac || want default-jdk-headless java-latest-openjdk-devel openjdk
      has mvn || want maven maven maven ;;
    valgrind) has valgrind || want valgrind valgrind valgrind ;;
    faketime) has faketime || want faketime libfaketime libfaketime ;;
    curl) has curl || want curl curl curl ;;
    *) echo "setup.sh: unknown need '$need'" >&2; exit 2 ;;
  esac
done

# From 1.21 on, Go fetches the version that a module asks for. Debian 12 has 1.19.
check_go() {
  [[ $needs == *" go "* && $(go env GOVERSION) =~ ^go1\.([0-9]+) ]] && ((BASH_REMATCH[1] < 21)) || return 0
  echo "$(go env GOVERSION) is too old. Please install Go 1.21 or later, from https://go.dev/dl/" >&2
  exit 1
}
needs=" $* "
[ ${#packages[@]} -gt 0 ] || { check_go; exit 0; }

if [ $manager = none ]; then
  echo "Found no apt, dnf or Homebrew. Please install your system's equivalent of: ${packages[*]}" >&2
  exit 1
fi
echo "Installing with $manager: ${packages[*]}"
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
case $manager in
  apt-get)
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}" ;;
  dnf) as_root dnf install -y "${packages[@]}" ;;
  brew) brew install "${packages[@]}" ;;
esac
check_go
