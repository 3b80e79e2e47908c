#!/bin/bash
# sbatch client.sh COMMAND...
#
# Runs a command against the model of serve.sh, once that is ready. It needs no GPU.
#SBATCH --time=30

until [ -e ~/qwen.env ]; do sleep 2; done
# shellcheck source=/dev/null
. ~/qwen.env
exec "$@"
