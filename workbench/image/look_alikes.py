# MOVED
from workbench.image.fingerprint import ALIKE as ALIKE
from workbench.image.fingerprint import look_alikes as look_alikes
