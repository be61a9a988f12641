"""Every operation, in a folder for each family. Importing a module enters its functions in `registry.FUNCTIONS`.

Only the modules that give nodes their Python operators are imported here. The rest wait until a name of theirs is used.
"""

import importlib

for _module in ("pointwise.power", "linalg.products"):
    importlib.import_module(f"{__name__}.{_module}")
