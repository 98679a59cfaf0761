# @package _global_
# GMVCN as the paper's text has it, with both views learning at one rate.
defaults:
  - gmvcn

recipe:
  bottom_up_lr_scale: 1.0
