#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu
dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | grep -qvx installed || exit 0
if [ "$(id -u)" != 0 ]; then
	echo "This needs: sudo apt-get install $*" >&2
	exit 1
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends --no-upgrade "$@"
