#!/bin/sh
# Prints the vllm that launcherd uses when no runtime is configured, or fails if there is none.
for candidate in "${XDG_DATA_HOME:-$HOME/.local/share}/launcherd/runtimes/default/bin/vllm" \
	/opt/launcherd/runtimes/default/bin/vllm vllm; do
	command -v "$candidate" && exit
done
exit 1
