# MOVED
# ruff: noqa
from workbench.data.groups import FOLDER as FOLDER
from workbench.data.groups import Evidence as Evidence
from workbench.data.groups import GroupColumn as GroupColumn
from workbench.data.groups import Groups as Groups
from workbench.data.groups import as_group as as_group
from workbench.data.groups import best_columns as best_columns
from workbench.data.groups import evidence as evidence
from workbench.data.groups import folder_groups as folder_groups
from workbench.data.groups import may_name_groups as may_name_groups
from workbench.data.groups import subject_names as subject_names
