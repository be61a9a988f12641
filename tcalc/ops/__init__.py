"""Every operation, one file for each family. Importing a file enters its functions in `registry.FUNCTIONS`."""

import importlib
import os

for _file in sorted(os.listdir(os.path.dirname(__file__))):
    if _file.endswith(".py") and _file[0].isalpha():
        importlib.import_module(f"{__name__}.{_file.removesuffix('.py')}")
