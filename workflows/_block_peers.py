"""What others would do with the same queries and the same time. Importing this imports PyTorch."""

import time
from collections.abc import Callable
from itertools import count

import numpy as np
import tensorly
import torch
from scipy.optimize import linear_sum_assignment
from tensorly.decomposition import parafac

from ridgedask._linalg import Array
from ridgedask._linalg.directions import distance_up_to_sign, unit_rows
from workflows._block_scores import quantiles
from workflows._blocks import Block, planted_block
from workflows._common import Row
from workflows._served import TorchBlock

# Weight decay merges the student's neurons that share one of the block's.
_RATES, _TUNING, _BATCH, _DECAY, _WARM_UP = (1e-3, 3e-3, 1e-2), 0.1, 256, 0.1, 0.03
_STEP = 1e-6  # of the radius
Function = Callable[[Array], Array]


def _points(block: Block, n: int) -> Array:
    return block.radius * unit_rows(np.random.default_rng(0).standard_normal((n, block.dim)))


def _scored(block: Block, inner: Array, outer: Array) -> Row:
    """Each true neuron gets the peer's nearest."""
    pairs = [
        (unit_rows(a + 1e-300), unit_rows(b + 1e-300))
        for a, b in ((block.weights, inner), (block.outer, outer))
    ]
    rows, partners = linear_sum_assignment(sum(np.abs(a @ b.T) for a, b in pairs), maximize=True)
    errors = np.max([distance_up_to_sign(a[rows], b[partners]) for a, b in pairs], axis=0)
    return quantiles(errors) | {"worst_error": errors.max()}


def by_adam(block: Block, f: Function, queries: int, seconds: float) -> Row:
    """A student twice as wide, told the activation and the gate. Its rate is the best of three in
    shorter trials, whose time is not counted, and rises briefly and then falls along a cosine."""
    x = torch.tensor(points := _points(block, queries), dtype=torch.float32)
    y = torch.tensor(np.vstack([f(some) for some in np.array_split(points, 64)]), dtype=x.dtype)
    y, gated = (y - y.mean(0)) / y.std(), block.multipliers is not None

    def trained(rate: float, seconds: float) -> tuple[float, TorchBlock]:
        sizes = 2 * len(block.outer), block.dim, y.shape[1]
        student = TorchBlock(planted_block(*sizes, block.activation, gated, seed=1), "float32")
        for weights in student.parameters():
            weights.data *= 0.3 if weights.ndim > 1 else 0.01
        optimiser = torch.optim.AdamW(
            student.parameters(), betas=(0.9, 0.99), weight_decay=_DECAY, fused=True
        )
        generator, start = torch.Generator().manual_seed(0), time.perf_counter()
        while (share := (time.perf_counter() - start) / seconds) < 1:
            optimiser.param_groups[0]["lr"] = rate * min(
                share / _WARM_UP, np.cos(np.pi * share / 2) ** 2
            )
            rows = torch.randint(len(x), (_BATCH,), generator=generator)
            optimiser.zero_grad()
            (student(x[rows]) - y[rows]).square().mean().backward()
            optimiser.step()
        return (student(x[:4096]) - y[:4096]).square().mean().item(), student

    rate = min(_RATES, key=lambda rate: trained(rate, _TUNING * seconds)[0])
    student = trained(rate, seconds)[1]
    return _scored(
        block, *(a.numpy(force=True) for a in (student.first.weight, student.last.weight.T))
    )


def by_tensorly(block: Block, f: Function, queries: int, seconds: float) -> Row:
    """CP by alternating least squares, told m, on as many Jacobians as the queries pay for."""
    steps = _STEP * block.radius * np.eye(block.dim)
    points = _points(block, queries // (block.dim + 1))
    jacobians = tensorly.tensor([f(x + steps) - f(x[None]) for x in points]) / steps[0, 0]
    end, calls = time.perf_counter() + seconds, count()

    def is_late(*_: object) -> bool:
        return next(calls) > 0 and time.perf_counter() > end

    options = {"init": "random", "random_state": 0, "tol": 1e-300, "callback": is_late}
    (_, (_, inner, outer)), _ = parafac(
        jacobians, len(block.outer), 10**6, return_errors=True, **options
    )
    return _scored(block, inner.T, outer.T)
