"""From whatever holds images to a Dataset, with a module for each format. `detect` is the way in."""
