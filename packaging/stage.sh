#!/bin/bash
# stage.sh ARCH PREFIX: fills a folder with what the package and the tarball share.
# VERSION is the release, and CC a C compiler for ARCH.
set -euo pipefail
arch=$1 prefix=$2
doc=$prefix/share/doc/launcherd

# NVML's symbols are bound at their first call, and -z now would end a daemon that has no driver.
build() {
	CGO_ENABLED=1 GOARCH=$arch go build -ldflags "-s -w -extldflags=-Wl,-z,lazy -X launcherd/internal/version.Number=$VERSION" -o "$@"
}
build "$prefix/bin/" ./cmd/launcherd ./cmd/launcherctl
build "$prefix/lib/launcherd/plugins/" ./plugins/examples/...

env -u CC go run -ldflags "-X launcherd/internal/version.Number=$VERSION" ./packaging/manual "$prefix/share"
install -D -m 644 -t "$prefix/share/man/man8" packaging/launcherd.8
gzip -9n "$prefix"/share/man/man?/*
install -D -m 644 -t "$doc/manual" docs/*.*
install -D -m 644 -t "$prefix/share/launcherd/monitoring" packaging/monitoring/*.*
cp -R examples "$doc"
chmod -R u=rwX,go=rX "$doc/examples"
install -m 644 -t "$doc" packaging/copyright

{
	echo "go $(go env GOROOT)"
	GOARCH=$arch CGO_ENABLED=1 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' \
		./cmd/launcherd ./cmd/launcherctl ./plugins/examples/... | sort -u
} | while read -r module folder; do
	printf '\n==== %s\n\n' "$module"
	find "$folder" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' -exec cat {} +
done | gzip -9n >"$doc/third-party-notices.gz"
