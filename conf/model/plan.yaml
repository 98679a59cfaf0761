# @package _global_
# PLAN at its published size. docs/baselines.md gives its cost on a CPU.
defaults:
  - override /features: word_vectors
  - override /recipe: early_stopping # the authors' code picks its checkpoint on test

features:
  max_length: 35

model:
  _target_: gmv.models.baselines.plan.PLAN
  width: 300
  layers: 12
  heads: 2
  feedforward: 600
  dropout: 0.3
  max_posts: 339 # attention grows with its square; later posts are left out, with a warning
  pool_first: false # true takes the maximum over the fixed word vectors, before the linear maps

recipe:
  lr: 1.29e-4 # the peak of the authors' schedule: 0.01 / sqrt(6000)
  betas: [0.9, 0.98]
  warmup: 6000
  decay: inverse_sqrt
  batch_size: 16
  min_steps: 6000 # its flat start is the warm-up

trainer:
  max_epochs: 300
