# MOVED
from workbench.formats.class_folders import CLASS_FOLDERS as CLASS_FOLDERS
from workbench.formats.class_folders import UNLABELLED as UNLABELLED
from workbench.formats.class_folders import no_classes as no_classes
from workbench.formats.layouts import ImageFolder as ImageFolder
