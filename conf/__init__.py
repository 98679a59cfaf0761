"""Hydra configs, installed as `gmv.conf`."""
