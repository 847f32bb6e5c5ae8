"""The commands' options. Those that several share are declared once."""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import click

Command = Callable[..., Any]


def _numbers(ctx: click.Context, param: click.Parameter, value: tuple[str, str] | None) -> Any:
    if value is None:
        return None
    try:
        return [[float(number) for number in side.split(",")] for side in value]
    except ValueError:
        raise click.BadParameter(
            f"{' '.join(value)!r} is not two numbers, or two lists such as 0,0,1 2,3,4."
        ) from None


def _names(ctx: click.Context, param: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",")]


def _size(ctx: click.Context, param: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    from dask.utils import parse_bytes

    with suppress(ValueError, OverflowError):
        if any(map(str.isdigit, value)) and (size := parse_bytes(value)) > 0:
            return size
    raise click.BadParameter(f"{value!r} is not a size such as 512MiB or 4GB.")


def _sketch(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if value.lower() not in ("auto", "false") and not value.isdecimal():
        raise click.BadParameter(f"{value!r} is not auto, false or a number of directions.")
    return value.lower()


def _choice(name: str, *choices: str, help: str) -> Callable[[Command], Command]:
    kind = click.Choice(choices, case_sensitive=False)
    return click.option(name, type=kind, default=choices[0], show_default=True, help=help)


_COUNT = click.IntRange(min=1)
_METHODS = ("auto", "subspace", "pencil", "dantzig", "kinks")
_LINKS = ("auto", "identity", "softmax", "log_softmax", "logistic")

_store = click.option("--store", type=click.Path(), help="The Zarr store; resumed if it exists.")
_output = click.option("--output", help="Which output of a model or server with several.")
_vectorized = click.option(
    "--vectorized/--pointwise", default=True, help="f takes (n, dim), or one point at a time."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
seed = click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
workers = click.option("--workers", type=_COUNT, help="Worker processes. Default: threads only.")
on_failure = _choice(
    "--on-failure", "stop", "skip", help="Whether a failed run is an error, or is left out."
)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


target_options = _together(
    click.argument("target"),
    click.option("--dim", type=_COUNT, help="Number of inputs. Models and servers know theirs."),
    _store,
    _output,
    click.option(
        "--bounds",
        nargs=2,
        metavar="LOWER UPPER",
        callback=_numbers,
        help="Query f only in this box: two numbers, or two lists with commas.",
    ),
    click.option("--input-names", callback=_names, help="Names of the inputs, with commas."),
    _vectorized,
    seed,
)
method_options = _together(
    click.option("--gradient", metavar="TARGET", help="The gradient of f: (n, dim) -> (n, dim)."),
    click.option("--n-ridges", type=_COUNT, help="Number of ridges. Default: detect it."),
    click.option("--radius", type=float, default=1.0, help="Query f only in this ball.  [1]"),
    _choice("--method", *_METHODS, help="How to find the directions."),
    _choice("--link", *_LINKS, help="How f makes probabilities."),
    _choice("--norm", "auto", "none", "before", "after", help="Where a block has its norm."),
    click.option(
        "--sketch",
        default="auto",
        metavar="auto|false|N",
        callback=_sketch,
        help="Input directions for the derivatives; false takes whole matrices.  [auto]",
    ),
    click.option("--refine/--no-refine", default=True, help="Refine to the noise floor."),
    _choice("--svd", "auto", "tsqr", "compressed", help="The SVD for the PCA."),
    _choice("--starts", "auto", "deflated", "random", help="Where searches start."),
    click.option("--gamma", type=float, help="Run Algorithm 6.2 with this gamma > 1."),
    _choice("--storage", "float64", "float32", help="Precision of the stored Hessians."),
    click.option("--curvature-bound", type=float, help="C2 of the dantzig method."),
    on_failure,
    click.option("--max-queries", type=_COUNT, help="Most values and gradients for one store."),
    click.option(
        "--chunk-size",
        metavar="SIZE",
        callback=_size,
        help="Largest block. Default: from the memory.",
    ),
)
table_options = _together(
    click.option("--encoding", default="utf-8", show_default=True, help="Of a CSV file."),
    click.option(
        "--decimal",
        type=click.Choice([".", ","]),
        help="The decimal mark, where the numbers leave it open.",
    ),
)
study_options = _together(
    click.option("--budget", type=_COUNT, help="Runs of f for a surrogate, failed ones included."),
    click.option(
        "--log",
        metavar="INPUTS",
        callback=_names,
        help="Log-uniform inputs: names, or positions from 0, with commas.",
    ),
    click.option("--integer", metavar="INPUTS", callback=_names, help="Whole numbers, likewise."),
    click.option(
        "--distributions",
        type=click.Path(exists=True, dir_okay=False, resolve_path=True),
        help="A YAML file of the inputs' distributions and correlation, in place of --bounds.",
    ),
    click.option(
        "--runs",
        type=click.Path(exists=True, dir_okay=False, resolve_path=True),
        help="A CSV or .npz table of runs that exist already. They are outside the budget.",
    ),
    table_options,
    click.option("--output-names", metavar="NAMES", callback=_names, help="With commas."),
    click.option("--retry-failed", is_flag=True, help="Make the store's failed runs again."),
)
resource_options = _together(
    workers,
    click.option(
        "--threads",
        type=_COUNT,
        help="Threads without workers. Default: all cores, but one for the runs of `approximate`.",
    ),
    click.option(
        "--memory-limit", metavar="SIZE", callback=_size, help="For each process, such as 1GiB."
    ),
    click.option("--cluster", metavar="CONFIG.yaml", help="Run the workers as SLURM jobs."),
    click.option(
        "--performance-report",
        type=click.Path(dir_okay=False),
        help="Write Dask's performance report to this HTML file.",
    ),
    as_json,
)
run_options = _together(target_options, method_options, resource_options)
compare_options = _together(
    click.argument("target"),
    click.argument("reference"),
    click.option("--layer", type=click.IntRange(min=0), help="Of a checkpoint, counted from 0."),
    click.option("--with-norm", is_flag=True, help="With its norm and its skip connection."),
    click.option("--radius", type=float, help="Query f only in this ball. Default: sqrt(dim)."),
    _output,
    _vectorized,
    seed,
    workers,
    click.option("--threads", type=_COUNT, help="Threads without workers. Default: all cores."),
    as_json,
)

fit_options = _together(
    click.option(
        "--output",
        metavar="COLUMNS",
        help="The column to explain, or several as for --inputs. Without a header, its number "
        "from 1. Default: all columns of RESULTS.",
    ),
    click.option(
        "--inputs",
        metavar="COLUMNS",
        help="Names or patterns with commas, such as 'mach,x*'. Default: all other columns.",
    ),
    _store,
    click.option("--surrogate", is_flag=True, help="Add logarithms and Gaussian processes."),
    on_failure,
    click.option("--n-ridges", type=_COUNT, help="Default: by held-out error."),
    _choice("--density", "estimate", "gaussian", "ball", "box", help="Of the inputs."),
    click.option("--polish/--no-polish", default=True, help="Polish the paper's plain directions."),
    click.option(
        "--search-rows",
        type=_COUNT,
        default=10_000,
        show_default=True,
        help="Rows for the count, the starts and the resampling.",
    ),
    seed,
    table_options,
    workers,
    as_json,
)


def _word(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def as_arguments(command: click.Command, values: dict[str, Any]) -> list[str]:
    """The command line from which ``command`` parses these values."""
    words, positional = [], []
    for parameter in command.params:
        value, flag = values[str(parameter.name)], parameter.opts[0]
        if not isinstance(parameter, click.Option):
            positional.append(value)
        elif value is None or value == parameter.default:
            continue
        elif parameter.is_flag:
            words += [flag] if value else parameter.secondary_opts
        elif parameter.nargs > 1:
            words += [flag, *map(_word, value)]
        else:
            words.append(f"{flag}={_word(value)}")
    return [*words, "--", *positional]
