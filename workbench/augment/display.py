# MOVED
from workbench.augment.preview import as_pixels as as_pixels
