"""What the method of kinks refuses, and the work that it expects."""

from dataclasses import replace

from ridgedask._errors import UsageError
from ridgedask._methods.forecast import QR, Outlook, Work
from ridgedask._methods.kinks import hyperplanes, pool, rounds, verdict
from ridgedask._methods.stages import PROBE, values_verdict_work
from ridgedask._sampling import identity, ladder
from ridgedask._sampling import probe as lines
from ridgedask._settings import Settings
from ridgedask._verdict import fresh_queries

# A line meets this share of the neurons, and spends so many queries on each.
_MET, _QUERIES_A_SIGHTING = 0.5, 28
# For each neuron, without noise and with it: gradients, and corrections.
_GRADIENTS, _CORRECTIONS = (1.5, 2.0), (0.05, 1.5)
_ROUNDS = 3


def check(settings: Settings) -> None:
    if settings.gamma is not None or settings.starts == "random":
        raise UsageError('gamma and starts="random" are for method="subspace".')


def _n_pool(dim: int, m: int) -> int:
    return max(pool.N_FIRST, 2 * (dim + m) + pool.N_SPARE) + fresh_queries.n_outer(m)


def driver_memory(dim: int, m: int) -> int:
    return pool.memory(_n_pool(dim, m), dim, m)


def probe(outlook: Outlook) -> dict[str, Work]:
    count = identity.N_POINTS + ladder.N_QUERIES
    if outlook.settings.method == "auto":
        count += 2 * (lines.N_QUERIES + outlook.settings.dim)
    return {"probe": replace(PROBE.forecast(outlook)["probe"], values=count, gradients=0)}


def search(outlook: Outlook) -> dict[str, Work]:
    m, dim, p = outlook.m, outlook.settings.dim, outlook.n_outputs
    noisy = int(outlook.probe.noise > fresh_queries.LEAST_NOISE * outlook.probe.magnitude)

    def on_the_residual(count: float, graphs: int) -> Work:
        work = Work(int(count), flops=2.0 * count * m * (dim + p), entries=3 * count * (m + dim))
        return replace(work, graphs=graphs, broadcast=graphs * 16 * m * dim, copied=64 * m * dim)

    n, n_lines = _n_pool(dim, m), (rounds.FIRST_LINES, rounds.FIRST_LINES_IF_NOISY)[noisy]
    values = Work(
        n + 3 * pool.N_JITTERED,
        driver_flops=(_ROUNDS + 2) * QR * 2.0 * n * (dim + m) ** 2,
        driver_memory=driver_memory(dim, m),
    )
    lifting = _GRADIENTS[noisy] * m * (dim + 1)
    table = Work(written=8 * lifting * p, driver_memory=int(48 * lifting * p), graphs=0)
    checks, each = (hyperplanes.usual_cost(dim, corrects) for corrects in (False, True))
    corrections = _CORRECTIONS[noisy] * m * outlook.settings.refine
    return {
        "lines": values + on_the_residual(_MET * n_lines * _QUERIES_A_SIGHTING * m, _ROUNDS),
        "normals": table + on_the_residual(lifting + m * checks, 2 * _ROUNDS),
        "refine": on_the_residual(corrections * each, _ROUNDS * (1 + noisy)),
    }


def judgement(outlook: Outlook) -> dict[str, Work]:
    work = values_verdict_work(outlook)["verdict"]
    return {"verdict": replace(work, values=work.values + verdict.N_ON_EACH * outlook.m)}
