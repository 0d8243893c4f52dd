# MOVED
# ruff: noqa
from workbench.data.subsets import for_evaluation as for_evaluation
from workbench.data.subsets import for_training as for_training
from workbench.data.subsets import without_relatives as without_relatives
