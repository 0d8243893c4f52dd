"""Checking datasets and recipes, by eye and by rule. No framework is needed."""
