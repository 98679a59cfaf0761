# @package _global_
# The Hierarchical Transformer at its published size. docs/baselines.md gives its cost on a CPU.
defaults:
  - override /features: word_pieces
  - override /recipe: early_stopping

model:
  _target_: gmv.models.baselines.hier_transformer.HierarchicalTransformer
  # A BERT or DistilBERT: a directory, or a hub model as NAME[@REVISION].
  encoder: google-bert/bert-base-uncased@86b5e0934494bd15c9632b12f734a8a67f723594
  block_posts: 17
  blocks: 4 # posts after the first 68 are left out, with a warning
  dropout: 0.1

recipe:
  lr: 5.0e-5
  adamw: true
  weight_decay: 0.01
  warmup: 0.1
  decay: linear
  batch_size: 4
  clip: 1

trainer:
  max_epochs: 20
