"""Has NumPy write the files beside this script. Each holds the numbers 0 to 23 in the shape (4, 2, 3)."""
from pathlib import Path

import numpy as np

numbers = np.arange(24).reshape(4, 2, 3)
for name, array, version in [
    ("float32", numbers.astype("<f4"), (1, 0)),
    ("float16-version3", numbers.astype("<f2"), (3, 0)),
    ("big-endian-version2", numbers.astype(">i4"), (2, 0)),
    ("fortran", np.asfortranarray(numbers.astype("<f8")), (1, 0)),
    ("unicode", numbers.astype(">U2"), (1, 0)),
    ("bytes", numbers.astype("S2"), (1, 0)),
]:
    with open(Path(__file__).with_name(name + ".npy"), "wb") as file:
        np.lib.format.write_array(file, array, version)
