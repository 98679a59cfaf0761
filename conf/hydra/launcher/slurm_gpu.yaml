defaults:
  - slurm

gpus_per_node: 1
mem_gb: 8
