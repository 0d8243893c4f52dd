"""Find what is wrong in a dataset: copies, leaks, corrupt images and lopsided classes."""
