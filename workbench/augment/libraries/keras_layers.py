# MOVED
from workbench.augment.libraries.adapters import is_layer as is_layer
from workbench.augment.libraries.adapters import transforms_of as layers_of  # noqa: F401
