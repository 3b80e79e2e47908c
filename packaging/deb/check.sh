#!/bin/bash
# check.sh FILE [EMULATOR...]: lints a package, and runs its programs where there is no driver.
set -euo pipefail
deb=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

lintian --allow-root --fail-on error --display-level '=error' "$deb"
dpkg-deb --extract "$deb" "$work"
"$@" "$work/usr/bin/launcherctl" --version | grep -F "$(dpkg-deb --field "$deb" Version)"
"$@" "$work/usr/bin/launcherd" probe | grep '"kind"'
diff --recursive --exclude testdata packaging/monitoring "$work/usr/share/launcherd/monitoring"
