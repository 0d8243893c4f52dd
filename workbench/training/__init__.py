"""Runs: training, evaluation, prediction and export."""
