# Nothing is fitted or chosen on test data, and every thread counts.
fit_features_on_test: false
alphabetical_vocabulary: false
drop_one_post_threads: false
dropedge_per_view: false
pick_epoch_on_test: false
random_split: false
read_other_threads: false
split: null # stratified or grouped k-fold; null: the data set's own folds
k: null # the number of those folds; null: five
