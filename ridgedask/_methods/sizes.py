"""How many samples and how much memory the methods need. Runs and plans both ask here."""

import math

from ridgedask._decomposition import search, space
from ridgedask._linalg import packing
from ridgedask._methods.pencil import solve as pencil

# Hessians of the pencil method: the first forward ones, the first central ones, and the most.
PENCIL_HESSIANS, ROUGH_HESSIANS, MOST_HESSIANS = 5, 8, 32
# Without n_ridges, sampling gives up at this many ridges for each active input.
_WIDEST_UNASKED = 8
_MIB = 2**20


def n_hessians(m: int, rough: bool) -> int:
    """m Hessians are the least, but badly conditioned: 3e6 at m = 1000, against 1e4 with these."""
    return math.ceil(1.5 * m) + 10 if rough else math.ceil(1.1 * m) + 5


def most_ridges(k: int, given: int | None = None) -> int:
    """The widest network in k active inputs. Beyond half of the symmetric matrices' dimension,
    the space holds so many nearly rank-1 matrices that searches rarely end at a direction."""
    return max(k, min(k * (k + 1) // 4, max(_WIDEST_UNASKED * k, given or 0)))


def least_memory(dim: int) -> tuple[int, int]:
    """Bytes for a task and for the driver in any run: refinement and the affine part step along
    a full basis of ℝᵈ."""
    return 8 * 4 * dim * dim, 8 * 6 * dim * dim


def subspace_memory(k: int, dim: int, n: int) -> tuple[int, int]:
    """Bytes for a task and for the driver with n Hessians, beside Python's own and f's."""
    band = max(30 * _MIB, 8 * packing.width(k) * n) * math.ceil(n / n_hessians(k, rough=True))
    band = min(band, 8 * packing.packed_length(k) * n)
    sampling = 8 * 10 * n * dim + 4 * band
    svd = 8 * 18 * n * n
    batch = min(n, search.LARGEST_BATCH)
    searching = 8 * (6 * n * n + 32 * batch * k) + 3 * band + min(space.MATRIX_BYTES, 8 * n * k * k)
    driver = pencil.driver_memory(k, 6) + 8 * (4 * n * n + 6 * n * dim)
    return max(sampling, svd, searching), driver


def pencil_memory(k: int, dim: int, n: int) -> tuple[int, int]:
    """Likewise for the pencil method."""
    batches = min(64 * _MIB, 8 * 64 * k * dim)
    task, driver = least_memory(dim)
    return task + 16 * k * dim + batches, driver + pencil.driver_memory(k, n)
