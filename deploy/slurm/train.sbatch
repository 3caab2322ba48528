#!/usr/bin/env bash
# One daemon and one torchrun on each node: sbatch --nodes 4 deploy/slurm/train.sbatch train.py [ARGUMENT...]
#SBATCH --job-name=patchfeed
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
# A preempted job starts again from the top, where the trainer loads its checkpoint, and adds to the same log.
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if (($# == 0)); then
  echo "usage: sbatch [OPTION...] train.sbatch SCRIPT [ARGUMENT...]" >&2
  exit 2
fi

# Mapped reads are slow on Lustre and NFS.
export PATCHFEED_IO=${PATCHFEED_IO:-pread}
# Each node's own disk: the default, under the home, is shared and small on most clusters.
cache=${PATCHFEED_CACHE_DIR:-${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/patchfeed-cache-$UID}
# Jobs that share a node need a port each. These lie below the kernel's ephemeral ones.
port=$((20000 + SLURM_JOB_ID % 10000))

# Some releases of srun do not inherit --cpus-per-task. This script runs on the job's first node, where the ranks meet.
exec srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  patchfeed run --memory "${PATCHFEED_MEMORY:-4GiB}" --cache-dir "$cache" -- \
  torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$(hostname):$port" "$@"
