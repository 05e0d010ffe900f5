#!/usr/bin/env bash
# Usage: sbatch overnight.sbatch train.py [ARGUMENTS]
# If the job hangs, stepwatch ends it and this script puts it back in the queue, up to three times.
# train.py must resume from its newest checkpoint by itself. See docs/overnight.md.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

# One folder for all attempts, on a disk that the nodes share. Set CONFIG to a file for other limits.
export STEPWATCH_RECORD=$PWD/runs/$SLURM_JOB_ID

export MASTER_ADDR=$SLURMD_NODENAME MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000)) WORLD_SIZE=$SLURM_NTASKS
srun bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID \
  exec stepwatch run --end-on hang ${CONFIG:+--config "$CONFIG"} -- python "$@"' task "$@"
status=$?

if [ "$status" = 75 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt 3 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
