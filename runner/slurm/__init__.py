"""The Slurm executor. Only `records` is imported by a run that has never used Slurm."""
