# MOVED
# ruff: noqa
from workbench.data.features import parse_tensor as parse
from workbench.data.features import serialize_tensor as serialize
from workbench.data.features import unpacked as unpacked
