#!/bin/sh
# Regenerates this package from routing.proto. Needs protoc (Debian: protobuf-compiler).
set -eu
cd "$(dirname "$0")"
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
GOBIN=$tools go install google.golang.org/protobuf/cmd/protoc-gen-go
GOBIN=$tools go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
PATH=$tools:$PATH protoc --proto_path=../../../plugins \
	--go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. routing.proto
