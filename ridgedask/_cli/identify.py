"""`ridgedask identify`"""

from typing import TYPE_CHECKING, Any

import click

from ridgedask._cli.options import run_options
from ridgedask._cli.stopping import NOT_VERIFIED, stopping_cleanly

if TYPE_CHECKING:
    from ridgedask._api.result import Result


def _hint(result: "Result") -> str | None:
    from ridgedask._api.plan import pencil_hint

    m, gradients = len(result.directions), result._snapshot.outcome.get("gradient_spectrum")
    independent = gradients is not None and m == gradients["rank"]
    return pencil_hint(m, result.stages) if result.verified and independent else None


@click.command()
@run_options
def command(as_json: bool, **options: Any) -> None:
    """Find the ridges of TARGET by querying it.

    TARGET is file.py:name, package.module:name, model.onnx or a UM-Bridge URL. The same command
    resumes a run that was stopped. Exits with 3 if the result is not verified.
    """
    requeues = 0
    advice = "Finished blocks stay in the store, and the same command resumes."
    with stopping_cleanly(advice, lambda: requeues):
        from ridgedask._cli.driver import drive, submitted_launch
        from ridgedask._cli.request import read_request, require
        from ridgedask._cli.streams import stdout_reserved
        from ridgedask._cli.summary import print_summary

        require(options, "store", "the folder that keeps the run and its result")
        with stdout_reserved():
            request = read_request(options)
            if request.cluster is not None and submitted_launch(request):
                requeues = request.cluster.requeue
            result = drive(request)
    print_summary(result, as_json, store=str(request.store.path), hint=_hint(result))
    if not result.verified:
        raise SystemExit(NOT_VERIFIED)
