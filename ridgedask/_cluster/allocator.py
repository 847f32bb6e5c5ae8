"""The settings of glibc's allocator for the workers that ridgedask starts."""

import os

import dask

# With the nanny's own trim threshold, every temporary array costs its page faults again, and a
# loop over 2 MB arrays runs 8 to 20 times slower. Setting either stops glibc adapting the other.
_THRESHOLDS = {"MALLOC_TRIM_THRESHOLD_": 128 * 2**20, "MALLOC_MMAP_THRESHOLD_": 32 * 2**20}
_NANNYS_DEFAULT = ("MALLOC_TRIM_THRESHOLD_", 65536)


def malloc_environment() -> dict[str, str]:
    """The user's values win: those of the environment, and then of Dask's configuration."""
    configured = dask.config.get("distributed.nanny.pre-spawn-environ").items()
    chosen = _THRESHOLDS | dict(configured - {_NANNYS_DEFAULT}) | dict(os.environ)
    return {name: str(chosen[name]) for name in _THRESHOLDS if chosen[name] is not None}
