# MOVED
# ruff: noqa
from workbench.data.classes import NO_CLASS as NO_CLASS
from workbench.data.classes import ClassMap as ClassMap
from workbench.data.classes import Label as Label
from workbench.data.classes import in_order as in_order
from workbench.data.classes import normalized as normalized
from workbench.data.classes import numbered as numbered
from workbench.data.classes import told_apart as told_apart
