"""From a dataset and a recipe to NumPy batches, and the tf.data adapter."""
