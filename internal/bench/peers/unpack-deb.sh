#!/bin/sh
# Usage: unpack-deb.sh PACKAGE FOLDER
# Unpacks a Debian package, and the libraries of its that this machine lacks, into a folder.
# Unlike an installation, this needs no root and starts no service.
set -eu
package=$1 folder=$2
apt-cache show "$package" >/dev/null 2>&1 || apt-get update -qq
missing=$(apt-get install --simulate --no-install-recommends "$package" | awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }')
debs=$(mktemp -d)
trap 'rm -rf "$debs"' EXIT
chmod 777 "$debs" # for the user that apt downloads as
# shellcheck disable=SC2086 # a list of names
(cd "$debs" && apt-get download -qq "$package" $missing)
mkdir -p "$folder"
for deb in "$debs"/*.deb; do
	dpkg-deb --extract "$deb" "$folder"
done
