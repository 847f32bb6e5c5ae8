"""What the method of kinks refuses, and the work that it expects."""

from dataclasses import replace

from ridgedask._errors import UsageError
from ridgedask._methods.forecast import QR, Outlook, Work
from ridgedask._methods.kinks import finish, hyperplanes, rounds
from ridgedask._methods.stages import PROBE, values_verdict_work
from ridgedask._sampling import identity, ladder
from ridgedask._sampling import probe as lines
from ridgedask._settings import Settings
from ridgedask._verdict import fresh_queries

# For each neuron: the times that lines meet it, the queries of each such meeting, and its gradients.
_SIGHTINGS, _QUERIES_A_SIGHTING, _GRADIENTS = 2.5, 26, 1.5
_ROUNDS = 4


def check(settings: Settings) -> None:
    if settings.gamma is not None or settings.starts == "random":
        raise UsageError('gamma and starts="random" are for method="subspace".')


def _n_pool(dim: int, m: int) -> int:
    return max(rounds.N_POOL, 2 * (dim + m) + rounds.N_POOL // 3) + fresh_queries.n_outer(m)


def memory(dim: int, m: int) -> int:
    """The driver's bytes: the pool's table, and its copies on the way to a QR."""
    return 8 * 5 * _n_pool(dim, m) * (dim + m)


def probe(outlook: Outlook) -> dict[str, Work]:
    count = identity.N_POINTS + ladder.N_QUERIES
    if outlook.settings.method == "auto":
        count += 2 * (lines.N_QUERIES + outlook.settings.dim)
    return {"probe": replace(PROBE.forecast(outlook)["probe"], values=count, gradients=0)}


def search(outlook: Outlook) -> dict[str, Work]:
    m, dim, p = outlook.m, outlook.settings.dim, outlook.n_outputs

    def on_the_residual(count: float, graphs: int) -> Work:
        model = {"flops": 2.0 * count * m * (dim + p), "entries": 3 * count * m}
        return Work(int(count), broadcast=graphs * 16 * m * dim, graphs=graphs, **model)  # type: ignore[arg-type]

    n, rough = (
        _n_pool(dim, m),
        outlook.probe.noise > fresh_queries.LEAST_NOISE * outlook.probe.magnitude,
    )
    pool = Work(
        n + 3 * rounds.N_JITTERED,
        driver_flops=(_ROUNDS + 3) * QR * 2.0 * n * (dim + m) ** 2,
        driver_memory=memory(dim, m),
    )
    gradients = on_the_residual(
        _GRADIENTS * m * (dim + 1) + m * hyperplanes.usual_cost(dim, False), 2 * _ROUNDS
    )
    table = 8 * _GRADIENTS * m * (dim + 1) * p
    corrected = m * rough * outlook.settings.refine
    return {
        "lines": pool + on_the_residual(_SIGHTINGS * _QUERIES_A_SIGHTING * m, _ROUNDS),
        "normals": replace(
            gradients, written=table, driver_read=table, driver_memory=int(6 * table)
        ),
        "refine": on_the_residual(corrected * hyperplanes.usual_cost(dim, True), _ROUNDS * rough),
    }


def verdict(outlook: Outlook) -> dict[str, Work]:
    work = values_verdict_work(outlook)["verdict"]
    return {"verdict": replace(work, values=work.values + finish.N_ON_EACH * outlook.m)}
