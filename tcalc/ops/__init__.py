"""Every operation, in a folder for each family. Importing a module enters its functions in `registry.FUNCTIONS`."""

import importlib
import os

_ROOT = os.path.dirname(__file__)
for _family in sorted(entry.name for entry in os.scandir(_ROOT) if entry.is_dir() and entry.name[0].isalpha()):
    for _file in sorted(os.listdir(os.path.join(_ROOT, _family))):
        if _file.endswith(".py") and _file[0].isalpha():
            importlib.import_module(f"{__name__}.{_family}.{_file.removesuffix('.py')}")
