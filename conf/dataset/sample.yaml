_target_: gmv.data.datasets.Sample
task: ${task}
