# MOVED
from workbench._util.documents import message_class as message_class
