#!/bin/bash
# tarball.sh ARCH FILE SYSROOT: makes the tarball, linked against the glibc in SYSROOT. `make dist` calls it, with VERSION and CC set.
set -euo pipefail
arch=$1 tarball=$2 sysroot=$3
name=$(basename "$tarball" .tar.gz)
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Debian's compilers look in their own folders before the sysroot's, unless told otherwise.
CC="$CC --sysroot=$sysroot -isystem $sysroot/usr/include -B$sysroot/usr/lib64 -L$sysroot/lib64 -L$sysroot/usr/lib64" \
	packaging/stage.sh "$arch" "$work/$name"

needed=$(packaging/glibc-needed.sh "$work/$name")
if ! printf '%s\n' "$needed" 2.28 | sort --version-sort --check=quiet; then
	echo "The programs need glibc $needed, so $CC did not keep to $sysroot." >&2
	exit 1
fi

mkdir -p "$(dirname "$tarball")"
tar --create --gzip --sort name --owner 0 --group 0 --file "$tarball" --directory "$work" "$name"
echo "created tarball: $tarball"
