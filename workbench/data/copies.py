# MOVED
# ruff: noqa
from workbench.data.planner import find_copies as find_copies
from workbench.data.planner import fingerprints as fingerprints
from workbench.data.planner import prepared_image as prepared_image
