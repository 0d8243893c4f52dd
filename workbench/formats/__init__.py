"""From whatever holds images to a Dataset, with a module for each format. `detect` and `layouts` pick among them."""
