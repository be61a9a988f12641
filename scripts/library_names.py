"""Writes the list of NumPy's, SciPy's and PyTorch's names, by which an error tells a missing function from a typo.

Run `python -m scripts.library_names` with the extra `peers` installed.
"""

import pkgutil
import textwrap
from pathlib import Path

MODULES = [
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "numpy.random",
    "numpy.lib.stride_tricks",
    "numpy.ndarray",
    "scipy",
    "scipy.special",
    "scipy.linalg",
    "scipy.fft",
    "scipy.signal",
    "scipy.optimize",
    "scipy.integrate",
    "scipy.ndimage",
    "torch.nn.functional",
    "torch",
    "torch.linalg",
    "torch.fft",
    "torch.special",
    "torch.nn",
    "torch.Tensor",
    "math",
]
TARGET = Path(__file__).parent.parent / "tcalc/interpreter/library/library_names.txt"


def section(module):
    names = [name for name in dir(pkgutil.resolve_name(module)) if name[0] != "_"]
    return f"{module}:\n{textwrap.fill(' '.join(names), 120)}"


if __name__ == "__main__":
    TARGET.write_text("\n\n".join(map(section, MODULES)) + "\n", encoding="utf-8")
