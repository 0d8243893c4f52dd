"""Checking augmentations by eye and by rule. No TensorFlow is needed."""
