# MOVED
# ruff: noqa
from workbench.models.head import discriminant as discriminant
from workbench.models.head import _in_turns as _in_turns
