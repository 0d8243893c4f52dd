"""Where labelled pictures come from: class folders, tables, CIFAR-style binaries and records."""
