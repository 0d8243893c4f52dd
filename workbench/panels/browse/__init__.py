"""The panel that browses a dataset and takes decisions."""
