# @package _global_
# PLAN at a size for CPUs. Its scores are not the published model's.
defaults:
  - plan

model:
  width: 64
  layers: 2
  feedforward: 128

recipe:
  lr: 1.0e-3
  warmup: 200 # two layers need little, and SemEval has only 17 steps in an epoch
  min_steps: 200
