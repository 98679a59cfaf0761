# What the GMVCN authors' code does. It explains printed scores; it does not measure a model.
defaults:
  - strict

fit_features_on_test: true
alphabetical_vocabulary: true
drop_one_post_threads: true
dropedge_per_view: true
