"""TFLite in and out, a family of layers a file. Importing this package fills the tables of both."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
