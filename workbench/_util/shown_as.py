"""What a result shows itself as, where that is built further up. The package's `__init__` fills it in."""

from collections.abc import Callable

map_panel: Callable[..., object]
