"""Lets a `Map` display itself as a panel, which `explore` may not import. The package's `__init__` sets this."""

from collections.abc import Callable

map_panel: Callable[..., object]
