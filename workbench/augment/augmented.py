# MOVED
from workbench.augment.batches import Augmented as Augmented
