"""Complete a stack of matrices, each of which lacks a term u⊗v whose u is known.

A norm takes such a term out of every Jacobian. The right v give the stack its least rank, and
reweighted least squares find them: with M = (G + ε)⁻¹ for the stack's Gram matrix G, the v that
make tr(Y M Yᵀ) least solve (M∘UUᵀ) V = −diag(U Y M). As ε follows G's smallest eigenvalues down,
M becomes the projection on the null space.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from ridgedask._linalg import Array, blocked
from ridgedask._linalg.crew import Crew, Promise

_MOST_ROUNDS, _MIXED = 80, 6
# An eigenvalue is falling if a round leaves this share of it. After so many rounds in which none
# is, the stack is complete. No more than the last share of them can belong to terms.
_FALLING, _PATIENCE, _SIGNAL = 0.7, 2, 0.85
_ROUNDING = 1e-14  # of the largest eigenvalue


def _whole(part: Array, known: Array, unknown: Array) -> Array:
    """(a·b, n) from (a, b, n), (b, n) and (a, n)."""
    return (part + unknown[:, None] * known).reshape(-1, part.shape[2])


def _gram(part: Array, known: Array, unknown: Array) -> Array:
    return (whole := _whole(part, known, unknown)).T @ whole


def _spectrum(gram: Array, before: Array) -> Array:
    """(n + 1,) its eigenvalues, descending, and then ε. That is the largest of them that is still
    falling: with a smaller one, a false dimension would pass for a term and stay."""
    values = np.linalg.eigvalsh(gram)[::-1]
    values = np.maximum(values, _ROUNDING * values[0])
    falling = np.flatnonzero(values < _FALLING * before[:-1])
    first = falling.min(initial=int(_SIGNAL * len(values)))
    return np.append(values, min(values[first], before[-1]))


def _weights(gram: Array, spectrum: Array, known: Array) -> tuple[Array, blocked.Factor]:
    n = len(gram)
    shifted = gram + 2 * spectrum[-1] * np.eye(n)
    upper = lapack.dpotri(lapack.dpotrf(shifted, overwrite_a=True)[0], overwrite_c=True)[0]
    weights = upper + np.triu(upper, 1).T
    return weights, blocked.cholesky(Crew(), [weights * (known.T @ known)], n, 1e-13, "float64")


def _improved(
    part: Array, known: Array, unknown: Array, both: tuple[Array, blocked.Factor]
) -> Array:
    pulls = (_whole(part, known, unknown) @ both[0]).reshape(part.shape)
    return unknown - both[1].solve(np.einsum("abn,bn->na", pulls, known)).T


def _extrapolated(starts: Sequence[Array], ends: Sequence[Array]) -> Array:
    """Anderson's mixing of the last rounds. Alone, each gains only a constant factor."""
    moves = (np.array(ends) - starts).reshape(len(ends), -1)
    shares = np.linalg.lstsq((moves[:-1] - moves[-1]).T, -moves[-1], rcond=1e-8)[0]
    return ends[-1] + np.tensordot(shares, np.array(ends)[:-1] - ends[-1], 1)


def completed(crew: Crew, parts: Sequence[Promise], cuts: Sequence[slice], known: Array) -> Array:
    """(n, a) the v, for the ``known`` u (n, b). ``parts`` are those cuts of a stack (a, b, n)."""
    u, unknown = crew.send(np.ascontiguousarray(known.T)), np.zeros((cuts[-1].stop, len(known)))
    starts, ends = deque[Array](maxlen=_MIXED), deque[Array](maxlen=_MIXED)
    spectrum, idle = np.append(np.zeros(len(known)), np.inf), 0
    for number in range(_MOST_ROUNDS):
        pairs = [(part, unknown[rows]) for part, rows in zip(parts, cuts, strict=True)]
        gram = crew.total([crew.do(_gram, part, u, v) for part, v in pairs])
        # The first round moves all eigenvalues, which says nothing about them.
        before = spectrum if number > 1 else np.append(0 * spectrum[:-1], spectrum[-1])
        present = crew.keep(crew.do(_spectrum, gram, before))
        both = crew.do(_weights, gram, present, u)
        improved = (crew.keep(crew.do(_improved, part, u, v, both)) for part, v in pairs)
        spectrum, *pieces = crew.get(present, *improved)
        starts.append(unknown)
        ends.append(np.vstack(pieces))
        idle = 0 if number < 2 or np.any(spectrum < _FALLING * before) else idle + 1
        if idle == _PATIENCE:
            break
        unknown = _extrapolated(starts, ends)
    return ends[-1].T
