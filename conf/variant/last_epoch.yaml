# @package _global_
# GMVCN's rule in place of early stopping: the last of 100 epochs.
recipe:
  select: null
  patience: null

trainer:
  max_epochs: 100
