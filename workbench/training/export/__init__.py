"""A model with its preprocessing and class names, as a .keras, .tflite or .onnx file or a SavedModel."""
