"""The built-in steps, and the contract that every step keeps."""
