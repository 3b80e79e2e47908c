#!/bin/bash
# Prints the oldest glibc that the programs that stage.sh has put in a folder run on: the newest symbol version that they use.
set -euo pipefail
find "$1"/{bin,lib} -type f -executable -exec readelf --version-info {} + | grep -oP 'Name: GLIBC_\K[\d.]+' | sort -V | tail -n1
