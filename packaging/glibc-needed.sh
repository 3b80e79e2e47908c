#!/bin/bash
# Prints the oldest glibc that the programs under a folder run on: the newest symbol version that they use.
set -euo pipefail
find "$1" -type f -executable -exec readelf --version-info {} + | grep -oP 'Name: GLIBC_\K[\d.]+' | sort -V | tail -n1
