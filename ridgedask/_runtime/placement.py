"""Which worker should run each task of a crew's graph.

Left to itself, Dask deals many tasks with few inputs to whoever is free, so that every worker comes
to hold every part of a matrix. And it gives tasks with the same inputs all to the worker that has
those. It may still move any task, if a worker is lost or falls behind.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

_MOST = 1.5  # times its fair share, beyond which a worker's parts are better copied to others


def homes(
    needs: Mapping[Any, Sequence[Any]], known: Mapping[Any, str], workers: Sequence[str]
) -> dict[Any, str]:
    """Those that are ``known``, and those of tasks that run side by side. Each goes where most of
    its own inputs are, or else to the workers in turn.

    ``needs`` has each task's inputs ahead of the task. Keys are pairs that start with their kind.
    """
    depths: dict[Any, int] = {}
    groups = defaultdict(list)
    for key, inputs in needs.items():
        depths[key] = 1 + max((depths.get(need, 0) for need in inputs), default=0)
        groups[depths[key], key[0]].append(key)
    found = dict(known)
    for _, siblings in sorted(groups.items()):
        if len(siblings) == 1:  # Dask knows better, from the sizes of its inputs
            continue
        shared, loads = set.intersection(*(set(needs[key]) for key in siblings)), Counter[str]()
        for key in siblings:
            votes = Counter(found.get(need) for need in needs[key] if need not in shared)
            free = (name for name in workers if loads[name] < _MOST * len(siblings) / len(workers))
            loads[found.setdefault(key, min(free, key=lambda w: (-votes[w], loads[w])))] += 1
    return found
