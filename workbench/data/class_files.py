# MOVED
# ruff: noqa
from workbench.data.classes import ClassNames as ClassNames
from workbench.data.classes import Names as Names
from workbench.data.classes import NumberedByUser as NumberedByUser
from workbench.data.classes import as_list as as_list
from workbench.data.classes import given_names as given_names
from workbench.data.classes import is_names_file as is_names_file
from workbench.data.classes import names_beside as names_beside
from workbench.data.classes import names_in as names_in
from workbench.data.classes import parse_names as parse_names
from workbench.data.classes import read_names as read_names
