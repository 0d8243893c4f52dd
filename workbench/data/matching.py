# MOVED
# ruff: noqa
from workbench.data.model_input import class_indices_among as places_among
from workbench.data.model_input import labelled as labelled
from workbench.data.model_input import renamed as renamed
