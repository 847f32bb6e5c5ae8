"""Total Sobol indices from `approximate`, and the runs that SALib needs to be as close."""

from pathlib import Path

import numpy as np
from SALib.analyze.sobol import analyze
from SALib.sample.sobol import sample

import ridgedask
from workflows._common import Row, Table, show_markdown, workflow
from workflows._simulators import Simulator
from workflows.baseline import Array

_FUNCTIONS = ("Ishigami", "Borehole", "WingWeight")
_RUNS, _CLOSE = 200, 0.02
_REFERENCE_POWER, _SALIB_SEEDS = 16, 11


def total_indices(simulator: Simulator, power: int, seed: int) -> Array:
    """By SALib, from (d + 2) · 2^power runs of f."""
    names = [f"x{j}" for j in range(simulator.dim)]
    problem = {"num_vars": simulator.dim, "names": names, "bounds": simulator.bounds.T}
    y = simulator.f(sample(problem, 2**power, calc_second_order=False, seed=seed))
    return analyze(problem, y, calc_second_order=False, num_resamples=2)["ST"]


def measure(name: str, seeds: int) -> Row:
    simulator = Simulator.named(name)
    true = total_indices(simulator, _REFERENCE_POWER, _SALIB_SEEDS)

    def salib_error(power: int) -> float:
        found = [total_indices(simulator, power, seed) for seed in range(_SALIB_SEEDS)]
        return float(np.median(np.abs(found - true).max(axis=1)))

    power = next(p for p in range(3, _REFERENCE_POWER) if salib_error(p) <= _CLOSE)
    arguments = simulator.f, simulator.dim, _RUNS, simulator.bounds
    found = [ridgedask.approximate(*arguments, seed=s).sensitivity().total for s in range(seeds)]
    return {
        "Worst error from 200 runs": np.abs(found - true).max(),
        "Runs of SALib for 0.02": (simulator.dim + 2) * 2**power,
    }


@workflow
def main(quick: bool, out: Path) -> None:
    """The worst error over all inputs and three seeds. SALib's runs are the fewest with which the
    median over eleven seeds is within 0.02."""
    table = Table(out, "sobol_runs", quick, ["Function"])
    for name in _FUNCTIONS[: 1 if quick else None]:
        if not table.has(Function=name):
            table.add({"Function": name} | measure(name, 1 if quick else 3))
    show_markdown(table.frame().set_index("Function"))


if __name__ == "__main__":
    main()
