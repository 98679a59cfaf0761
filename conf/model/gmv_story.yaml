# @package _global_
# gmv_robust on each thread's story, which it finds among the other test threads; see docs/robust.md.
defaults:
  - override /features: stories

model:
  _target_: gmv.models.gmv_robust.GMVRobust
  views: [posts]
  fusion: mean # every post has its story's row

protocol:
  read_other_threads: true

recipe:
  balance: [claim, event, class]
  within_events: {choose: [true, false]}
  weight_decay: {choose: [1.0, 0.1]}
  lr: 0.03
  betas: [0.5, 0.999]
  decay: linear
  batch_size: 4096

trainer:
  max_epochs: 30

calibrate: true
