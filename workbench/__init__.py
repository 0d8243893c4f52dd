"""TFRecord Workbench: from labelled images to a trained classifier, with every step in view.

Each name is loaded on first use, so that converting and browsing never wait for TensorFlow.
`__init__.pyi` lists them, for this module and for editors alike.
"""

import lazy_loader as _lazy_loader

from workbench._util import shown_as as _shown_as

__version__ = "0.1.0"

__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("augment", "classic", "course", "samples")]

_shown_as.map_panel = lambda data, **options: __getattr__("BrowserPanel")(data, **options)
