# MOVED
from workbench.augment.lint import evaluation_recipe as evaluation_recipe
