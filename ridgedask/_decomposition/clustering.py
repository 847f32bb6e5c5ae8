"""Gather the ends of many searches into distinct directions."""

import numpy as np

from ridgedask._linalg import Array


def cluster(vectors: Array, scores: Array, radius: float) -> tuple[Array, Array]:
    """Greedy clustering up to sign, best score first.

    Returns the index of each cluster's best member, and the cluster of every row of ``vectors``
    (n, k). Unlike k-means it needs no count, and cannot average two directions into a false one.
    """
    labels = np.full(len(vectors), -1)
    leaders: list[int] = []
    for candidate in np.argsort(-scores, kind="stable"):
        if labels[candidate] < 0:
            near = np.abs(vectors @ vectors[candidate]) >= 1 - radius**2 / 2
            near[candidate] = True
            labels[near & (labels < 0)] = len(leaders)
            leaders.append(candidate)
    return np.array(leaders, dtype=int), labels
