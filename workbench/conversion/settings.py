# MOVED
from workbench.conversion.options import LAYOUTS as LAYOUTS
from workbench.conversion.options import TRAIN_SIZE as TRAIN_SIZE
from workbench.conversion.options import ConvertOptions as Settings  # noqa: F401
from workbench.conversion.plan import open_sources as open_sources
