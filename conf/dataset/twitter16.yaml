_target_: gmv.data.datasets.Twitter16
task: ${task}
verify: true # refuse a copy whose counts are not the published ones
