"""`ridgedask demo`"""

import click

from ridgedask._cli import options
from ridgedask._cli.stopping import NOT_VERIFIED, stopping_cleanly

_N_RIDGES, _DIM = 12, 30
_TEST_POINTS = 2000


@click.command()
@click.option("--store", type=click.Path(), help="Keep the run, for `status` and `report`.")
@options.seed
@options.workers
@options.as_json
def command(store: str | None, seed: int, workers: int | None, as_json: bool) -> None:
    """Recover a random network from its values, and compare with the truth."""
    with stopping_cleanly():
        import numpy as np

        import ridgedask
        from ridgedask._cli.driver import drive
        from ridgedask._cli.request import Request
        from ridgedask._cli.summary import print_summary
        from ridgedask._report.progress import say
        from ridgedask._settings import Resources, Settings
        from ridgedask._targets.target import Target

        say(f"A tanh network with {_N_RIDGES} hidden neurons and {_DIM} inputs, as a black box.")
        network, settings = (
            ridgedask.random_network(_N_RIDGES, _DIM, seed=seed),
            Settings(_DIM, seed=seed),
        )
        target = Target(network, None, settings.domain)
        result = drive(Request(target, settings, Resources(), store, workers=workers))

    x = settings.domain.to_user(settings.domain.sample(np.random.default_rng(seed), _TEST_POINTS))
    errors = ridgedask.direction_errors(result.directions, network.directions)
    print_summary(
        result,
        as_json,
        planted_ridges=_N_RIDGES,
        direction_error=float(errors.max()),
        prediction_error=float(np.abs(result.predict(x) - network(x)).max()),
    )
    if not result.verified:
        raise SystemExit(NOT_VERIFIED)
