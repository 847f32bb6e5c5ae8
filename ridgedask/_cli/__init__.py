"""The command line: a thin wrapper that keeps results on stdout and progress on stderr."""

from importlib import import_module
from typing import Any

import click

from ridgedask._errors import RidgeDaskError, UsageError

# Each is `command` in the module of that name, which imports the heavy libraries only when run.
_COMMANDS = (
    "demo",
    "identify",
    "approximate",
    "plan",
    "submit",
    "status",
    "config",
    "fit",
    "predict",
    "runs",
    "report",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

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

    Exit codes: 0 done, 1 failed, 2 wrong usage, 3 identified but not verified,
    128 + n stopped by signal n.
    """
