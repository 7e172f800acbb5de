#!/usr/bin/env bash
# Measures every GPU of several nodes, a node a task, and merges their folders into results/.
#
#   make bench ARGS="--quick -b tuned"        # once, on a node with a GPU, to set up .venv
#   sbatch --array=1-4 scripts/slurm-array.sh # from the checkout; arguments go to `asv run`
#
#SBATCH --job-name=plugbench
#SBATCH --array=1-2
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --gpus-per-node=2
#SBATCH --time=20
set -euo pipefail
shopt -s nullglob

checkout=${SLURM_SUBMIT_DIR:?submit this with sbatch, from the checkout}
node=${SLURMD_NODENAME:?submit this with sbatch}
python=${PYTHON:-$checkout/.venv/bin/python}

# A clone of its own, so that the checkout may change while the job runs.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$checkout" "$work"
mkdir -p "$work/results" "$checkout/results"
for folder in "$checkout/results/$node"-*; do cp -r "$folder" "$work/results/"; done
touch "$work/started"

# A case that is not as predicted fails the job, and its results are still kept.
status=0
(cd "$work" && "$python" -m asv run --machine "$node" "$@") || status=$?

# Only what this run wrote, since another node's name may start with this one's.
cd "$work/results"
find . -type f -newer ../started -exec cp --parents --target-directory="$checkout/results" {} +
exit "$status"
