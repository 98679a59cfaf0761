"""Benchmarks, and the published results."""
