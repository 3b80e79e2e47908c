#!/bin/bash
# build.sh ARCH FILE: makes the Debian package. `make deb` calls it, with VERSION, MAINTAINER and NFPM set.
set -euo pipefail
export ARCH=$1 GLIBC
deb=$(realpath -m "$2")
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

packaging/stage.sh "$ARCH" "$work/usr"
GLIBC=$(packaging/glibc-needed.sh "$work/usr")
install -D -t "$work/usr/lib/launcherd/slurm" packaging/slurm/*
gzip -9n >"$work/usr/share/doc/launcherd/changelog.gz" <<END
launcherd ($VERSION) unstable; urgency=medium

  * Release $VERSION. The source repository's log lists its changes.

 -- $MAINTAINER  $(date -uR -d "@${SOURCE_DATE_EPOCH:-$EPOCHSECONDS}")
END

ln -s "$PWD/packaging" "$work"
mkdir -p "$(dirname "$deb")"
cd "$work"
"$NFPM" package --config packaging/deb/nfpm.yaml --target "$deb"
