#!/bin/bash
# check-tarball.sh FILE SYSROOT: serves a request from the tarball, unpacked in the home folder
# of a user on a system that has the glibc of SYSROOT and nothing else. It needs root.
set -euo pipefail
tarball=$1 sysroot=$2
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
umask 022

chmod 755 "$root"
mkdir -p "$root"/{dev,proc,home/user/.local}
mkdir -m 1777 "$root/tmp"
cp -a "$sysroot/lib64" "$root"
ln -s lib64 "$root/lib"
tar --extract --strip-components 1 --file "$tarball" --directory "$root/home/user/.local"
diff --recursive --exclude testdata packaging/monitoring "$root/home/user/.local/share/launcherd/monitoring"
CGO_ENABLED=0 go build -o "$root/home/user/.local/bin/vllm" ./cmd/enginesim
chown -R 1000:1000 "$root/home/user"
mknod -m 666 "$root/dev/null" c 1 3

as_user() {
	unshare --pid --fork --mount-proc --root "$root" --wd /home/user --setuid 1000 --setgid 1000 "$@"
}
export HOME=/home/user TMPDIR=/tmp HF_HUB_OFFLINE=1 PATH=/home/user/.local/bin:$PATH
as_user /lib64/libc.so.6 | grep -F 'version 2.28'
as_user launcherctl run org/sim -- launcherctl chat 'Does it run?' | grep .
