# MOVED
# ruff: noqa
from workbench.data.classes import label_map_text as text_of
