"""TFRecord files, ours and anybody else's, without TensorFlow."""
