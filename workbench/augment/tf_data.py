# MOVED
from workbench.augment.batches import as_tf_data as as_tf_data
from workbench.augment.batches import eval_batches as eval_batches
from workbench.augment.batches import filenames_of as filenames_of
from workbench.augment.batches import train_batches as train_batches
