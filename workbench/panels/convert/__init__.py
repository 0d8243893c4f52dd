"""The panel that converts a source."""
