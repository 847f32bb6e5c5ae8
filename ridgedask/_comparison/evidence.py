"""f's values, the noise that its precision excuses, and whether one port fits clearly better."""

from dataclasses import replace

import numpy as np

from ridgedask._comparison.port import Port
from ridgedask._comparison.rounding import activation_biases, rounding_errors
from ridgedask._linalg import Array, rms
from ridgedask._linalg.crew import Crew
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.formats import FORMATS, format_of, is_half, rounded
from ridgedask._model.activations import Activation
from ridgedask._model.layer import Layer, with_ones
from ridgedask._model.norms import Norm
from ridgedask._runtime.crews import WORTH_SHARING, DaskCrew
from ridgedask._runtime.scheduler import Scheduler

# Points: on short lines, short ones, and the rest.
_N_LINES, _N_SHORT, _N_LONG = 20, 192, 2700
# A fourth difference, which leaves rounding as it is and next to nothing of a smooth fault.
_STENCIL = np.array([1, -4, 6, -4, 1]) / 70**0.5
_GRID = 32  # steps in a coordinate's RMS, at least. One step draws any format's rounding afresh
# f may be this many times as far off as a plain computation in its format. Sums in single and
# double precision depend much on their order. One point may be the last factor further.
_ALLOWED_IN_HALF, _ALLOWED, _PEAK = 2.5, 10.0, 6.0
# f computes in a format if its errors are this rough, as a share of that format's.
_ROUGH = 0.3
# A change is told from none by so many standard errors, and not at all below this share of noise.
_CLEAR, _FAINTEST = 4.0, 0.01
_N_SCREENED, _N_EMULATED, _GROUP = 48, 384, 16


def probe_points(rng: np.random.Generator, dim: int, radius: float, shortest: float) -> Array:
    """Which every format holds exactly, so that f's inputs are known. The short ones go down to an
    RMS of ``shortest``."""
    lengths = np.r_[
        np.full(_N_LINES, 0.85),
        0.99 * np.maximum(0.3, rng.random(_N_LONG) ** 0.125),
        np.geomspace(0.3, min(0.03, shortest * dim**0.5 / radius), _N_SHORT),
    ]
    x = radius * lengths[:, None] * unit_rows(rng.standard_normal((len(lengths), dim)))
    step = 2 ** np.floor(np.log2(radius / dim**0.5 / _GRID))
    ways = np.arange(-2, 3)[:, None, None] * rng.choice([-1, 1], (_N_LINES, dim))
    lines = step * (np.round(x[:_N_LINES] / step).clip(-250, 250) + ways)
    x = rounded(np.vstack([*lines, x[_N_LINES:]]), "bfloat16")
    return rounded(x, "float16") if radius < np.finfo("f2").max else x


class Evidence:
    """At the `probe_points` where f is ``finite``."""

    def __init__(self, scheduler: Scheduler, x: Array, y: Array, finite: Array) -> None:
        self._scheduler, self.x, self.y = scheduler, x[finite], y[finite]
        self.returned = self.precision = format_of(self.y[:_N_EMULATED])
        places, lines = np.cumsum(finite) - 1, np.arange(5 * _N_LINES).reshape(5, -1)
        self._lines = places[lines[:, finite[lines].all(axis=0)]]
        self.lengths, n = np.linalg.norm(self.x, axis=1), len(self.x)
        self.long = slice(0, int(finite[:-_N_SHORT].sum()))
        self.short, self.noise = slice(self.long.stop, n), np.ones_like(self.y)
        order = np.argsort(self.lengths)
        self.screened = order[(np.linspace(0, 1, _N_SCREENED) ** 2 * (n - 1)).astype(int)]
        self._emulated = order[
            np.unique((np.linspace(0, 1, _N_EMULATED) ** 2.5 * (n - 1)).astype(int))
        ]

    def crew(self, flops: float) -> Crew:
        return DaskCrew(self._scheduler, "compare") if flops > WORTH_SHARING / 3 else Crew()

    def of_layer(self, layer: Layer, z: Array) -> Array:
        """Each task takes some of the neurons, so no worker needs all the weights."""
        crew = self.crew(flops := 2.0 * len(z) * (layer.inner.size + layer.outer.size))
        x, bare = crew.send(with_ones(z)), replace(layer, affine=layer.affine[:0])
        parts = [crew.do(_sum, bare[some], x) for some in crew.split(len(layer), flops / 8, 256)]
        linear = z @ layer.affine[:-1] if layer.affine[:-1].any() else 0
        return crew.get(crew.total(parts))[0] + layer.affine[-1] + linear

    def values(self, port: Port, rows: Array | slice = slice(None)) -> Array:
        x = port.ordered(self.x[rows])
        with np.errstate(all="ignore"):
            values = port.written(port.finished(x, self.of_layer(port.layer, port.inputs(x))))
        return np.nan_to_num(values, nan=1e100).clip(-1e100, 1e100)

    def calibrate(self, port: Port, values: Array) -> None:
        """The precision, by how rough f's difference from these ``values`` is, and its noise."""
        differences = np.tensordot(_STENCIL, self.y[self._lines] - values[self._lines], 1)
        roughness = float(rms(differences)) if differences.size else 0.0
        rows, some = self._emulated, self._emulated[-_GROUP:]
        for name, unit in FORMATS.items():  # the coarsest first
            self.precision = name
            if name == self.returned:
                break
            if roughness > _ROUGH * unit * rms(values[some]) / 1e3:
                errors = rounding_errors(port, self.x[some], values[some], name, self.returned)
                if roughness > _ROUGH * rms(errors):
                    break
        errors = rounding_errors(port, self.x[rows], values[rows], self.precision, self.returned)
        least = FORMATS[self.precision] / 8 * rms(values[rows], axis=1)
        sizes = np.maximum(rms(errors, axis=1), least) + 1e-150
        columns = rms(errors / sizes[:, None], axis=0)
        columns = np.maximum(columns, 0.5)
        # Rows of like lengths have like errors.
        window = np.ones(_GROUP + 1) / (_GROUP + 1)
        smooth = np.sqrt(np.convolve(np.pad(sizes**2, _GROUP // 2, "edge"), window, "valid"))
        self.noise = np.outer(np.interp(self.lengths, self.lengths[rows], smooth), columns)

    @property
    def allowed(self) -> float:
        return _ALLOWED_IN_HALF if is_half(self.precision) else _ALLOWED

    def residual(self, values: Array, rows: Array | slice = slice(None)) -> Array:
        """In units of the noise."""
        return ((self.y[rows] - values) / self.noise[rows]).clip(-1e120, 1e120)

    def is_noise(self, residual: Array) -> bool:
        parts = (residual[self.long], residual[self.short])
        peak = rms(residual, axis=1).max() / _PEAK
        return max(peak, *(rms(part) for part in parts if part.size)) <= self.allowed

    def may_be_better(self, values: Array, other: Port) -> bool:
        """By a few of the points."""
        before = self.residual(values[self.screened], self.screened)
        change = before - self.residual(self.values(other, self.screened), self.screened)
        if not rms(change) > _FAINTEST / 3:
            return False
        share, error = _regression(before, change)
        return share > 0.5 - _CLEAR * error

    def is_better(self, port: Port, values: Array, other: Port, others: Array) -> bool:
        """Whether f is clearly nearer to the ``other`` port. Rounding has a bias of its own, so a
        change below the noise must also be there in full."""
        before = self.residual(values)
        change = before - self.residual(others)
        if (size := float(rms(change))) < _FAINTEST:
            return False
        names = {one.layer.curves.name for one in (port, other)}
        if size < 1 and len(names) > 1 and is_half(self.precision):
            biases = [bias for name in names for bias in activation_biases(name, self.precision)]
            basis, _ = np.linalg.qr(np.column_stack([self._effect(port, g) for g in biases]))
            before, change = (
                a - (basis @ (a.ravel() @ basis)).reshape(a.shape) for a in (before, change)
            )
        share, error = _regression(before, change)
        whole = size > 1 or abs(share - 1) < 0.3 + _CLEAR * error
        return whole and share > 0.5 + _CLEAR * error

    def _effect(self, port: Port, bias: Activation) -> Array:
        """Of that error in the activation, in units of the noise."""
        x = port.ordered(self.x)
        layer = replace(port.layer, curves=bias, affine=0 * port.layer.affine)
        effect = self.of_layer(layer, port.inputs(x))
        if isinstance(port.back, Norm):
            effect = port.back.centred(effect) * _gain(port.back)
        return (port.written(effect) / self.noise).ravel()

    def normalised(self, port: Port, rows: slice) -> Array:
        """f's values in the port's own order, before the gain and the bias of a norm behind."""
        y, back = self.y[rows][:, _unwritten(port)], port.back
        return (
            (y - back.bias) / _gain(back) if isinstance(back, Norm) and back.bias is not None else y
        )

    def inside(self, port: Port, rows: slice) -> tuple[Array, Array, Array]:
        """The layer's inputs, what it lacks of f as far as a norm behind shows that, and the noise
        of each output there."""
        x, y = port.ordered(self.x[rows]), self.normalised(port, rows)
        noise = rms(self.noise[rows], axis=0)[_unwritten(port)]
        values = self.of_layer(port.layer, z := port.inputs(x))
        values = values + port.skip * x if port.skip else values
        if isinstance(port.back, Norm):
            values = port.back.centred(values)
            scales = np.vecdot(y, values) / np.vecdot(y, y)
            y, noise = y * scales[:, None], noise / np.abs(_gain(port.back)) * rms(scales)
        return z, y - values, noise


def _unwritten(port: Port) -> Array | slice:
    return slice(None) if port.writes is None else np.argsort(port.writes)


def _gain(norm: Norm) -> Array | float:
    return 1.0 if norm.gain is None else np.where(norm.gain, norm.gain, 1e-30)


def _sum(layer: Layer, x: Array) -> Array:
    return np.vstack([layer.hidden(x[rows]) @ layer.outer for rows in layer.passes(len(x))])


def _regression(residual: Array, change: Array) -> tuple[float, float]:
    """How much of the ``change`` is in the residual, and its standard error, by rows."""
    change = change / (size := float(np.linalg.norm(change)) + 1e-300)
    pulls = np.vecdot(residual, change)
    scatter = pulls - pulls.sum() * np.vecdot(change, change)
    return float(pulls.sum()) / size, float(np.linalg.norm(scatter)) / size
