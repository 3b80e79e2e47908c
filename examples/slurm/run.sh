#!/bin/bash
# sbatch run.sh
#
# A model for the length of one command. Put your own program after the `--`.
#SBATCH --gres=gpu:1
#SBATCH --time=30

exec launcherctl run Qwen/Qwen3-0.6B --args '--max-model-len 4096' -- launcherctl chat 'Name three prime numbers.'
