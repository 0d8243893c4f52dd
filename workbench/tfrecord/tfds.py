# MOVED
# ruff: noqa
from workbench.tfrecord.manifest import tfds_metadata as metadata
