"""`ridgedask approximate`"""

from typing import Any

import click

from ridgedask._cli.options import resource_options, study_options, target_options
from ridgedask._cli.running import run
from ridgedask._cli.summary import print_summary


@click.command()
@target_options
@study_options
@resource_options
def command(as_json: bool, **options: Any) -> None:
    """Build a surrogate of TARGET from a fixed number of runs.

    TARGET is as for `identify`, and need not be a sum of ridges. Runs that fail are recorded and
    left out. The same command resumes, and a larger --budget goes on from the stored runs. The exit
    code is 0 whether or not the directions are identified.
    """
    result, store = run(options, surrogate=True)
    print_summary(result, as_json, store=store)
