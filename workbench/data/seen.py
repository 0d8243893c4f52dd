# MOVED
# ruff: noqa
from workbench.data.holdout import Role as Role
from workbench.data.holdout import Seen as Seen
