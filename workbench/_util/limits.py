# MOVED
from workbench._util.capacity import cores as cores
from workbench._util.capacity import free_memory as free_memory
from workbench._util.capacity import machine_cores as machine_cores
