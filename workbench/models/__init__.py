"""Devices, and the Keras models that are built in."""
