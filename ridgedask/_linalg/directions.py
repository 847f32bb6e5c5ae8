"""Sets of unit vectors, up to sign and order."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpstrf
from scipy.optimize import linear_sum_assignment

from ridgedask._errors import UsageError
from ridgedask._linalg import Array

# Entries this close to the largest count as tied, so that rounding cannot flip a sign.
_TIE = 0.999
_DEPENDENT = 1e-6  # a row's distance from the span of the others


def unit_rows(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def distance_up_to_sign(u: Array, v: Array) -> Array:
    """min ‖u ± v‖ for each row, by subtraction: √(2 − 2|u·v|) cannot see below 1e-8."""
    return np.minimum(np.linalg.norm(u - v, axis=-1), np.linalg.norm(u + v, axis=-1))


def direction_errors(found: ArrayLike, true: ArrayLike) -> Array:
    """Compare two sets of directions up to sign, length and order.

    Rows of ``found`` (n, d) and ``true`` (m, d) are normalised and matched one to one. Returns
    min ‖â ± a‖ for each row a of ``true``, and infinity for a row that is left without a partner.
    """
    found, true = np.asarray(found, dtype=float), np.asarray(true, dtype=float)
    if found.ndim != 2 or true.ndim != 2 or found.shape[1] != true.shape[1]:
        raise UsageError(
            f"Directions must be rows of equal length; the shapes are {found.shape} and "
            f"{true.shape}."
        )
    if not all(np.isfinite(rows).all() and rows.any(axis=1).all() for rows in (found, true)):
        raise UsageError("Every direction must be finite and other than zero.")
    found, true = unit_rows(found), unit_rows(true)
    rows, partners = linear_sum_assignment(np.abs(true @ found.T), maximize=True)
    errors = np.full(len(true), np.inf)
    errors[rows] = distance_up_to_sign(true[rows], found[partners])
    return errors


def canonical_form(directions: Array) -> tuple[Array, Array]:
    """The order (m,) and signs (m,) that make ``directions`` (m, d) canonical.

    The largest entry of each row becomes positive, and rows are sorted by where it stands.
    """
    size = np.abs(directions)
    leading = np.argmax(size >= _TIE * size.max(axis=1, keepdims=True), axis=1)
    signs = np.sign(directions[np.arange(len(directions)), leading])
    tie_break = signs * (directions @ np.cos(np.arange(directions.shape[1])))
    return np.lexsort((tie_break, leading)), signs


def independent_rows(directions: Array) -> Array:
    """The indices of as many unit rows as have a dual basis that is short enough to step along."""
    _, order, rank, _ = dpstrf(directions @ directions.T, tol=_DEPENDENT**2)
    return np.sort(order[:rank] - 1)


def dual_basis(directions: Array) -> Array:
    """Rows bⱼ in the span of ``directions`` (m, d), m ≤ d, with aᵢ·bⱼ = δᵢⱼ."""
    if directions.shape[0] == directions.shape[1]:
        return np.linalg.inv(directions.T)
    q, r = np.linalg.qr(directions.T)
    return np.linalg.solve(r, q.T)


def near_orthonormality(directions: Array) -> float:
    """𝒮 of FVD Definition 5.1, by Theorem 5.1: the distance to the nearest orthonormal set."""
    return float(np.linalg.norm(np.linalg.svd(directions, compute_uv=False) - 1))
