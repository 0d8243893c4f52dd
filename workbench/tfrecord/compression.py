# MOVED
# ruff: noqa
from workbench.tfrecord.framing import is_compressed as is_compressed
