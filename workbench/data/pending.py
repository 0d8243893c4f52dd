# MOVED
# ruff: noqa
from workbench.data.model_input import pending as pending
