#!/usr/bin/env bash
# Writes a tarball, a .deb where there is dpkg, and their checksums into target/dist.
set -euo pipefail

version=$(cargo pkgid | sed 's/.*[#@]//')
name=redis-rl-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
rm -rf target/dist target/stage
mkdir -p target/dist

make --silent install DESTDIR=target/stage/tar PREFIX=/usr/local >/dev/null
mv target/stage/tar/usr/local "target/stage/$name"
tar --create --gzip --owner=0 --group=0 --file "target/dist/$name.tar.gz" --directory target/stage "$name"

if command -v dpkg >/dev/null; then
  scripts/cargo-tool.sh deb
  make --silent install DESTDIR=target/stage/deb PREFIX=/usr >/dev/null
  cargo deb --quiet --no-build --no-strip --output target/dist/ >/dev/null
fi

cd target/dist
for package in *; do shasum --algorithm 256 "$package" >"$package.sha256"; done
ls -1 "$PWD"/*
