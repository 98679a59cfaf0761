# gmv_robust's signals, which its file sets for each task.
defaults:
  - signals

wording: ${per_task.${task}.wording}
shape: ${per_task.${task}.shape}
encoder: ${per_task.${task}.encoder}
