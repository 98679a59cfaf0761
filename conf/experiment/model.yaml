# @package _global_
# The three parts of `make model` on unseen events, which gives them their track records.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: rumour,replies,truth

report:
  title: The default model on unseen events
  per_class: true
  details: true
  figures: []
  names:
    rumour: rumour or not
