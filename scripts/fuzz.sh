#!/bin/sh
# Runs every fuzzer for the given time each, 30s by default.
set -eu
for package in $(git grep -l '^func Fuzz' -- '*_test.go' | xargs -n 1 dirname | sort -u); do
	for fuzzer in $(go test -list '^Fuzz' "./$package" | grep '^Fuzz'); do
		go test -run '^$' -fuzz "^$fuzzer\$" -fuzztime "${1:-30s}" -fuzzminimizetime 1x "./$package"
	done
done
