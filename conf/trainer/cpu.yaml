# Arguments of Lightning's Trainer. Add others with +trainer.NAME=VALUE.
accelerator: cpu
devices: 1
max_epochs: 100
