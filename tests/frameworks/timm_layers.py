"""Loads timm's activations without `import timm`, which needs a matching torchvision build."""

import importlib
import sys
from importlib.metadata import distribution

# Setting `__path__` makes this module a package, so timm's `__init__` is not executed.
sys.modules[__name__].__path__ = [str(distribution("timm").locate_file("timm/layers"))]
create_act = importlib.import_module(f"{__name__}.create_act")
