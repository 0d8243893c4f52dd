# MOVED
# ruff: noqa
from workbench.data.schema import BOX_KEYS as BOX_KEYS
from workbench.data.schema import BOX_LABELS as BOX_LABELS
from workbench.data.schema import BOX_NAMES as BOX_NAMES
from workbench.data.schema import DIFFICULT as DIFFICULT
from workbench.data.schema import GROUP as GROUP
from workbench.data.schema import IS_CROWD as IS_CROWD
from workbench.data.schema import MASK as MASK
from workbench.data.schema import MASK_FORMAT as MASK_FORMAT
from workbench.data.schema import OBJECT as OBJECT
from workbench.data.schema import box_features as box_features
from workbench.data.schema import corners_of as corners_of
