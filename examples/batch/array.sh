#!/bin/sh
# Runs stages.sh as a job array. Each task loads the model once, on its own GPUs.
# If a time limit cuts tasks off, submit it again.
#
#   sbatch array.sh MODEL INPUT FOLDER
#
#SBATCH --array=0-3
#SBATCH --gres=gpu:2
#SBATCH --time=4:00:00
set -eu
test -r "$2" || { echo "cannot read $2" >&2; exit 2; } # found before a model has loaded

# The count is written out, since SLURM_ARRAY_TASK_COUNT changes if only some tasks are submitted again.
exec launcherctl run "$1" -- ./stages.sh "$1" "$2" "$3" "$SLURM_ARRAY_TASK_ID/4"
