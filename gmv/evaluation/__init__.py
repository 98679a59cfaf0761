"""Metrics, aggregation over folds and seeds, and intervals."""
