# MOVED
# ruff: noqa
from workbench.training.state import HalfScore as HalfScore
from workbench.training.state import unbiased_accuracy as accuracy
