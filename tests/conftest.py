import os
import tempfile
from functools import partial
from unittest import mock

# Before NumPy loads: test processes run side by side, and their matrices are small.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _kept_stores(tmp_path_factory):
    """Temporary stores that outlive an error go where pytest clears them away."""
    folder = tmp_path_factory.mktemp("kept")
    with mock.patch("ridgedask._store.temporary.mkdtemp", partial(tempfile.mkdtemp, dir=folder)):
        yield
