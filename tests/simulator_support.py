"""Simulators that hold the GIL or start processes, and a Dask with little patience."""

# Dask takes no shorter time-out than five seconds.
IMPATIENT = {"distributed.scheduler.worker-ttl": "1s", "distributed.comm.timeouts.connect": "3s"}
SIMULATOR = """
import ctypes, multiprocessing
import numpy as np

calls = 0

def ridges(x):
    return np.tanh(x + 0.3).sum(axis=1)

def pooled(x):
    global calls
    calls += 1
    if calls > 2:
        return ridges(x)
    with multiprocessing.Pool(1) as pool:
        return pool.apply(ridges, [x])

def compiled(x):
    global calls
    calls += 1
    if calls in (1, 8):
        ctypes.PyDLL(None).sleep(9)  # keeps the GIL
    return ridges(x)
"""
