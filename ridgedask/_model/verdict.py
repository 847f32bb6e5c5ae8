"""Whether a model can be trusted, and the evidence."""

from dataclasses import dataclass

from ridgedask._linalg import Array


@dataclass(frozen=True)
class Verdict:
    verified: bool
    reason: str  # whole sentences, for the user
    # (m,) estimates of min ‖â ± a‖, in the order of the directions; the worst of aᵢ, wᵢ and uᵢ
    direction_errors: Array
    noise: float  # standard deviation of f's noise
    misfit: float  # RMS of f − model on fresh or held-out points
    detection_floor: float  # a ridge whose nonlinear part has a smaller RMS may be missing
    observed: Array  # f at (some of) those points; a flat sample of entries for several outputs
    predicted: Array  # the model at the same points
    r2: float | None = None  # held-out R², for `fit`
    unseen_share: float | None = None  # a feature confined to less of the domain may have escaped
    resolution_angle: float | None = None  # two like ridges that are closer may pass for one
    precision: str | None = None  # the format whose rounding f shows, for `identify`
    r2_by_output: Array | None = None  # (p,)
    misfit_bounds: Array | None = None  # (p,) as large as the held-out rows leave likely, at 95%
