# MOVED
# ruff: noqa
from workbench.models.weights import backbone_input as intake_of
