"""The papers' mathematics, as pure functions on arrays.

"FVD" is Fornasier, Vybíral and Daubechies; "TC" is Tyagi and Cevher. Throughout, d is the number
of inputs, k the dimension of the active subspace and m the number of ridges. Directions are rows.
"""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
