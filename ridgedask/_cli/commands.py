"""The commands, as `--help` shows them."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from ridgedask._cli import options
from ridgedask._cli.stopping import stopping_cleanly
from ridgedask._cluster.examples import example_configs
from ridgedask._errors import RidgeDaskError, UsageError

_TABLE = click.Path(exists=True, dir_okay=False, path_type=Path)
_store = click.argument("store", type=click.Path())


def _carry_out(module: str, values: dict[str, Any]) -> None:
    """By the command's namesake in ``module``, whose libraries take seconds to import."""
    name = str(click.get_current_context().command.name)
    with stopping_cleanly():
        getattr(import_module(f"{__package__}.{module}"), name)(**values)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # as declared, and not by the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RidgeDaskError as error:
            failure = click.ClickException(str(error))
            failure.exit_code = 2 if isinstance(error, UsageError) else 1  # type: ignore[misc]
            raise failure from error
        except MemoryError as error:
            raise click.ClickException(
                f"Out of memory. {error}\nGive this process more, or a smaller problem."
            ) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ridgedask")
def main() -> None:
    """Recover the directions and profiles of f(x) = sum of g_i(a_i . x).

    Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not verified or not the same,
    128 + n stopped by signal n.
    """


@main.command()
@click.option("--store", type=click.Path(), help="Keep the run, for `status` and `report`.")
@options.seed
@options.workers
@options.as_json
def demo(**values: Any) -> None:
    """Recover a random network from its values, and compare with the truth."""
    _carry_out("driver", values)


@main.command()
@options.run_options
def identify(**values: Any) -> None:
    """Find the ridges of TARGET by querying it.

    TARGET is file.py:name, package.module:name, model.onnx or a UM-Bridge URL. The same command
    resumes a run that was stopped. Exits with 3 if the result is not verified.
    """
    _carry_out("driver", values)


@main.command()
@options.target_options
@options.study_options
@options.resource_options
def approximate(**values: Any) -> None:
    """Build a surrogate of TARGET from a fixed number of runs.

    TARGET is as for `identify`, and need not be a sum of ridges. Runs that fail are recorded and
    left out. The same command resumes, and a larger --budget goes on from the stored runs. The exit
    code is 0 whether or not the directions are identified.
    """
    _carry_out("driver", values)


@main.command()
@options.compare_options
def compare(**values: Any) -> None:
    """Say whether TARGET is the block REFERENCE, and if not, what is wrong.

    TARGET is as for `identify`. REFERENCE is a Hugging Face folder or name, a PyTorch module as
    file.py:name, or a file from `export`. Exits with 3 if they differ.
    """
    _carry_out("compare", values)


@main.command()
@options.run_options
def plan(**values: Any) -> None:
    """Say what `identify` will need: queries, memory and time.

    It times f and this machine briefly, and starts no worker, job or store.
    """
    _carry_out("plan", values)


@main.command()
@options.run_options
@options.study_options
@click.option("--dry-run", is_flag=True, help="Print the job scripts, and change nothing.")
def submit(**values: Any) -> None:
    """Queue `identify` on SLURM, driver and all, and return.

    With --budget it queues `approximate`. Follow the run with `ridgedask status STORE`. The same
    command resumes a run that was stopped.
    """
    _carry_out("submit", values)


@main.command()
@_store
@options.as_json
def status(**values: Any) -> None:
    """Show how the run in STORE stands.

    Its state is queued, running, interrupted, failed or done.
    """
    _carry_out("status", values)


@main.command()
@click.argument("name", required=False)
def config(name: str | None) -> None:
    """Print the example cluster config NAME, or list them.

    To start from one: ridgedask config slurm-typical > cluster.yaml
    """
    texts = {stem: path.read_text(encoding="utf-8") for stem, path in example_configs().items()}
    if name is None:
        for stem, text in texts.items():
            click.echo(f"{stem:<15}{text.removeprefix('# ').partition('.')[0]}")
    elif (stem := name.removesuffix(".yaml")) in texts:
        click.echo(texts[stem], nl=False)
    else:
        raise UsageError(f"There is no example config {name!r}. There are {', '.join(texts)}.")


@main.command()
@click.argument("data", type=_TABLE)
@click.argument("results", type=_TABLE, required=False)
@options.fit_options
def fit(**values: Any) -> None:
    """Fit a sum of ridges to the samples in DATA, a CSV or .npz file.

    If the outputs are in a second table, RESULTS, its rows are the same runs in the same order.

    The exit code is 0 even if the directions are not verified: on real data, a useful model often
    is not.
    """
    _carry_out("fit", values)


@main.command()
@_store
@click.argument("points", type=_TABLE)
@click.option("--std", is_flag=True, help="Also print a surrogate's standard deviations.")
@options.table_options
def predict(**values: Any) -> None:
    """Print the model's value for each row of POINTS, a CSV or .npz file.

    STORE comes from `fit`, `approximate` or `identify`. Columns are taken by name if both the model
    and the table have names, and else in order. The output is CSV with the column `prediction`, or
    for several outputs `prediction0`, `prediction1` and so on.
    """
    _carry_out("fit", values)


@main.command()
@_store
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False),
    help="A .safetensors, .npz or .onnx.",
)
@click.option("--activation", help="Default: the one that was detected.")
@click.option("--dtype", type=click.Choice(["float64", "float32"]), default="float64")
def export(**values: Any) -> None:
    """Write the network in STORE to a file, with its norms and its skip connection.

    Exits with 3 if the network is not verified. The file is written all the same.
    """
    _carry_out("export", values)


@main.command()
@_store
def runs(**values: Any) -> None:
    """Print the runs of `approximate` in STORE as CSV, even if it has not finished.

    The columns are the inputs, the outputs, which are empty where f failed, and `status`.
    """
    _carry_out("runs", values)


@main.command()
@_store
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="report.html",
    show_default=True,
    help="The page to write, or - for standard output.",
)
def report(**values: Any) -> None:
    """Write one HTML page about the run in STORE.

    The page opens offline. It also shows how far a failed or unfinished run has come.
    """
    _carry_out("status", values)
