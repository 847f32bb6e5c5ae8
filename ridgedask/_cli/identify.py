"""`ridgedask identify`"""

from typing import TYPE_CHECKING, Any

import click

from ridgedask._cli.options import run_options
from ridgedask._cli.running import run
from ridgedask._cli.stopping import NOT_VERIFIED
from ridgedask._cli.summary import print_summary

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
    result, store = run(options)
    print_summary(result, as_json, store=store, hint=_hint(result))
    if not result.verified:
        raise SystemExit(NOT_VERIFIED)
