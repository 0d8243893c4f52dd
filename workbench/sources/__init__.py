"""Where labelled images come from: class folders, tables, CIFAR-style binaries and records."""
