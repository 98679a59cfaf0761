# @package _global_
# Table 2 of the GMVCN paper, cheapest model first. `make reproduce-table2 TRAINER=gpu` takes the
# two Transformers at their published sizes instead.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: tfidf_lr,gmv_robust,bigcn,td_rvnn,gmvcn,plan_small,branch_lstm,clahi_gat,gcn_rnn,rpf_gcn,ebgcn,hier_transformer_small
      dataset: semeval,pheme
      seed: 0,1,2,3,4

report:
  title: Replication of Table 2 of the GMVCN paper
  compare: model
  reference: gmvcn
  figures: [scores, events]
  order: # the paper's; the models that it lacks follow
    - branch_lstm
    - td_rvnn
    - gcn_rnn
    - plan
    - plan_small
    - hier_transformer
    - hier_transformer_small
    - bigcn
    - clahi_gat
    - ebgcn
    - gmvcn
    - rpf_gcn
    - gmv_robust
  control:
    experiment: controls
    dataset: pheme
    protocol: stratified 5-fold
    note: >-
      the same model on PHEME with threads randomly assigned to folds, where recognising the event
      is sufficient. A high score shows that the model learns, not that it generalises to new
      rumours.
  printed: # macro-F1, accuracy
    semeval:
      branch_lstm: [0.491, 0.500]
      td_rvnn: [0.509, 0.536]
      gcn_rnn: [0.540, 0.536]
      plan: [0.581, 0.571]
      hier_transformer: [0.592, 0.607]
      bigcn: [0.607, 0.617]
      clahi_gat: [0.539, 0.536]
      ebgcn: [0.639, 0.643]
      gmvcn: [0.721, 0.721]
    pheme:
      branch_lstm: [0.259, 0.314]
      td_rvnn: [0.264, 0.341]
      gcn_rnn: [0.317, 0.356]
      plan: [0.361, 0.438]
      hier_transformer: [0.372, 0.441]
      bigcn: [0.316, 0.442]
      clahi_gat: [0.369, 0.556]
      ebgcn: [0.375, 0.521]
      gmvcn: [0.441, 0.647]
  note: >-
    Table 2 of "Exploring Graph-aware Multi-View Fusion for Rumor Detection on Social Media"
    compares GMVCN with eight baselines on classifying threads as true, false or unverified. These
    are gmv's implementations, in the paper's order, with nothing fitted or selected on test data.
    RPf-GCN, gmv_robust (gmv's model for unseen events) and logistic regression on TF-IDF (TF-IDF +
    LR) are not in the paper's table. Models marked (small) are reduced in size for CPU training, so
    they have no reported score. On a CPU, the published sizes are trained only if named, as in
    model=plan.
