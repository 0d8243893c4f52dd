# MOVED
# ruff: noqa
from workbench.data.subsets import Candidates as Candidates
from workbench.data.subsets import TrainingData as TrainingData
from workbench.data.subsets import training_data as training_data
