"""The panel that edits a recipe."""
