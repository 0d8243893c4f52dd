# MOVED
from workbench.augment.libraries.show_batch import show_batch as show_batch
