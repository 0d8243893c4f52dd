"""The panel that trains and compares runs."""
