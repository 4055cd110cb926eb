"""Kernels take and return these types of array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Rows = NDArray[Any]
"""A structured array has a row of named fields for each key, arm or category."""
