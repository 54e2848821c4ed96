#!/usr/bin/env bash
# Writes a tarball, a .deb where there is dpkg, and their checksums into target/dist.
# Usage: dist.sh [x86_64|aarch64]
set -euo pipefail
umask 022

system=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=${1:-$(uname -m)}
case $arch in
  x86_64 | amd64) arch=x86_64 deb_arch=amd64 ;;
  aarch64 | arm64) arch=aarch64 deb_arch=arm64 ;;
  *)
    # Other machines get a native build, for their own C library.
    [ -z "${1:-}" ] || { echo "ARCH must be x86_64 or aarch64, not '$arch'." >&2; exit 2; }
    deb_arch= ;;
esac

if [ -n "${1:-}" ] || { [ "$system" = linux ] && [ -n "$deb_arch" ]; }; then
  system=linux
  built=$(scripts/cross-build.sh "$arch")
else
  make build program
  built=target/release deb_arch=
fi

version=$(cargo pkgid | sed 's/.*[#@]//')
name=redis-rl-$version-$system-$arch
stage=target/stage/$arch
rm -rf $stage target/dist/*-"$system-$arch".tar.gz* target/dist/*_"$deb_arch".deb*
mkdir -p target/dist

# Usage: lay_out DESTDIR PREFIX
lay_out() {
  make --silent install DESTDIR="$1" PREFIX="$2" MODULE="$built/libredis_rl.so" PROGRAM="$built/redis-rl" \
    --old-file="$built/libredis_rl.so" --old-file="$built/redis-rl" >/dev/null
}

lay_out $stage/tar /usr/local
mv $stage/tar/usr/local "$stage/$name"
packages=("$name.tar.gz")
tar --create --gzip --owner=0 --group=0 --file "target/dist/$name.tar.gz" --directory $stage "$name"

if [ -n "$deb_arch" ] && command -v dpkg-deb >/dev/null; then
  lay_out $stage/deb /usr
  size_kib=$(du -sk $stage/deb | cut -f 1)
  mkdir $stage/deb/DEBIAN
  sed "s/@VERSION@/$version/; s/@ARCH@/$deb_arch/; s/@SIZE_KIB@/$size_kib/" packaging/control \
    >$stage/deb/DEBIAN/control
  packages+=("redis-rl_$version-1_$deb_arch.deb")
  # The dpkg of older systems cannot read zstd, which is the default on Ubuntu.
  dpkg-deb --root-owner-group -Zxz --build $stage/deb "target/dist/${packages[1]}" >/dev/null
fi

cd target/dist
for package in "${packages[@]}"; do
  shasum --algorithm 256 "$package" >"$package.sha256"
  ls -1 "$PWD/$package"*
done
