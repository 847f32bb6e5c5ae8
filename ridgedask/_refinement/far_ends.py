"""A neuron that is all but off shows its outer weights best at the far end of its ridge."""

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.layer import Layer, with_ones
from ridgedask._refinement.data import turns
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import table_at
from ridgedask._targets.target import Target

# At an end a ridge is about √d times as large as at uniform points, and one that is all but off
# more than this times that.
_OFF, _N_UNIFORM = 20.0, 256
_PLAIN = 3.0  # times what the directions' errors leave at an end
_LARGEST = 1e-3  # as a share of a neuron's outer weights: a larger change would hide another fault


def _bent(layer: Layer, points: Array) -> Array:
    """(n, m) `Layer.hidden` less its tangent at the centre."""
    values, slopes = layer.with_slopes(with_ones(0 * points[:1]))
    moves = layer.inner[..., :-1] @ points.T
    tangents = np.einsum("km,kmn->nm", slopes.reshape(moves.shape[:2]), moves)
    return layer.hidden(with_ones(points)) - values - tangents


def with_far_weights(
    run: Run, target: Target, layer: Layer, slack: float
) -> tuple[Layer, Array] | None:
    """Without its affine term, and with the angles (m,) by which its outer weights have turned.
    None unless a small change of some rare neurons explains a miss far beyond the ``slack``."""
    domain, sizes = target.domain, rms(layer.outer, axis=1)
    usual = rms(_bent(layer, domain.onto(domain.sample(run.rng("ends"), _N_UNIFORM))), axis=0)
    ends = domain.onto(domain.extreme(np.vstack([layer.directions, -layer.directions])))
    bent = _bent(layer, ends)
    if not len(few := np.flatnonzero(np.abs(bent).max(axis=0) > _OFF * domain.dim**0.5 * usual)):
        return None
    own = np.abs(bent[:, few]).argmax(axis=0)
    with run.stage("refine"):
        left = table_at(run, f"ends-{digest(ends[own])}", target, ends[own]) - layer(ends[own])
    missed = rms(left, axis=1) > _PLAIN * domain.dim**0.5 * slack
    few, changes = few[missed], np.zeros_like(layer.outer)
    changes[few] = np.linalg.lstsq(bent[np.ix_(own[missed], few)], left[missed])[0]
    if not len(few) or np.any(rms(changes, axis=1) > _LARGEST * sizes):
        return None
    better = Layer.of(layer.inner, layer.outer + changes, layer.curves)
    return better, turns(layer, 0 * layer.inner, changes)
