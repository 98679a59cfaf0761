# @package _global_
# The epoch with the lowest loss on the dev split or, with none, on one training event. That loss
# often rises from the first step, and then an untrained network is kept.
recipe:
  validate_on: event
  select: loss
  patience: 10
  min_steps: 0
