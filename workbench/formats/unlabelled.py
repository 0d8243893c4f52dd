# MOVED
from workbench.formats.detect import open_images as open_images
