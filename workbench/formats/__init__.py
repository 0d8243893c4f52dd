"""One module for each way in which images lie on disk. `detect` picks among them."""
