"""A model with its preprocessing and class names, as a .keras, .tflite or .onnx file or a SavedModel."""

from workbench.training.export.exporter import export

__all__ = ["export"]
