"""Find what is wrong in a data set: copies, leaks, bad pictures and lopsided classes."""
