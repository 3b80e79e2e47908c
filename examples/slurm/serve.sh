#!/bin/bash
# sbatch serve.sh
#
# One model for your other jobs, on any node, until scancel or the time limit. They find it as client.sh does.
#SBATCH --gres=gpu:1
#SBATCH --time=8:00:00

exec launcherctl run Qwen/Qwen3-0.6B --listen :0 --endpoint-file ~/qwen.env -- sleep infinity
