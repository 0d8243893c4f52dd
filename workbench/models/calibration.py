# MOVED
# ruff: noqa
from workbench.models.head import reliability as reliability
from workbench.models.head import calibration_error as calibration_error
from workbench.models.head import helpful_temperature as helpful_temperature
