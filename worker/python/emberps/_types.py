"""The types of the arrays and paths that pass between the package and the native module."""

import os

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
# The occurrences, shows and clicks of some ids. None stands for a count that was not given.
Counts = tuple[Floats | None, ...]
Path = str | bytes | os.PathLike[str]
