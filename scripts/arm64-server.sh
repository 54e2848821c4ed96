#!/usr/bin/env bash
# Prints the path of a script that runs Debian's arm64 Redis under qemu, and installs both first if need be.
# They go into a private folder, so this needs no root and leaves the machine's own packages alone.
set -euo pipefail

prefix="${XDG_CACHE_HOME:-$HOME/.cache}/redis-rl/arm64"

# Usage: unpack ARCHITECTURE FOLDER PACKAGE. It takes the package and all that it depends on.
unpack() {
  local state="$prefix/apt-$1" sources
  mkdir -p "$state/lists/partial" "$state/archives/partial" "$2"
  touch "$state/status"
  # Other vendors' repositories are not needed, and may have nothing for arm64.
  # shellcheck disable=SC2016
  sources=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' 'Component: main' |
    grep -E '/debian(-security)?/ ' | sort -u | sed 's/.*/deb & main/') || {
    echo "This needs Debian's repositories in apt's sources." >&2
    exit 1
  }
  echo "$sources" >"$state/sources.list"
  local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$state"
    -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o "Dir::Cache::archives=$state/archives"
    -o "Dir::Etc::sourcelist=$state/sources.list" -o Dir::Etc::sourceparts=/dev/null)
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends "$3"
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$2"; done
  rm -r "$state"
}

if [ ! -x "$prefix/redis-server" ]; then
  if ! command -v apt-get >/dev/null; then
    echo "The arm64 server comes from Debian's packages, so this needs Debian." >&2
    exit 1
  fi
  echo "Installing Debian's qemu-user-static, and its redis-server for arm64, into $prefix" >&2
  unpack "$(dpkg --print-architecture)" "$prefix/qemu" qemu-user-static >&2
  unpack arm64 "$prefix/root" redis-server >&2
  # Since Debian 13 the packages count on this link, and do not bring it.
  [ -e "$prefix/root/lib" ] || ln -s usr/lib "$prefix/root/lib"
  cat >"$prefix/run" <<'END'
#!/bin/sh
# Runs an arm64 program.
here=$(dirname "$0")
exec "$here/qemu/usr/bin/qemu-aarch64-static" -L "$here/root" "$@"
END
  cat >"$prefix/redis-server" <<'END'
#!/bin/sh
# Redis looks for a bug of arm64 kernels as it starts, and under qemu it wrongly finds one.
here=$(dirname "$0")
exec "$here/run" "$here/root/usr/bin/redis-server" "$@" --ignore-warnings ARM64-COW-BUG
END
  chmod +x "$prefix/run" "$prefix/redis-server"
fi
echo "$prefix/redis-server"
