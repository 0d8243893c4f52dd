# MOVED
# ruff: noqa
from workbench.data.model_input import check_images as check_images
from workbench.data.model_input import check_one_label_each as check_one_label_each
from workbench.data.subsets import evaluation_part as evaluation_part
from workbench.data.subsets import is_held_out as is_held_out
from workbench.data.subsets import selected_split as selected_split
from workbench.data.subsets import training_part as training_part
