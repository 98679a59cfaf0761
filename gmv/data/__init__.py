"""Data sets, folds and batches."""
