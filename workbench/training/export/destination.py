# MOVED
# ruff: noqa
from workbench.training.export.exporter import Destination as Destination
