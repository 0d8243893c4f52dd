# MOVED
from workbench.augment.libraries.adapters import is_transform as is_transform
