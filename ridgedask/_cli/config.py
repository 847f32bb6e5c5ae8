"""`ridgedask config`"""

import click

from ridgedask._cluster.examples import example_configs
from ridgedask._errors import UsageError


@click.command()
@click.argument("name", required=False)
def command(name: str | None) -> None:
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
