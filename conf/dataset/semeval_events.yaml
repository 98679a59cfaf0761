_target_: gmv.data.datasets.SemEvalEventPairs
task: ${task}
verify: true # refuse a copy whose counts are not the published ones
