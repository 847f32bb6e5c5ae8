"""The manual's examples run, its links lead somewhere, and it names all that users can type."""

import inspect
import re
from pathlib import Path

import click
import pytest

import ridgedask
from ridgedask._cli import main
from ridgedask._model.activations import ACTIVATIONS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), namespace)
    assert "ridgedask" in namespace


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), (page.name, link)
            assert not anchor or anchor in anchors(target), (page.name, link)


def test_every_argument_flag_and_activation_is_named():
    names = {*ridgedask.__all__, *ACTIVATIONS}
    for name in ridgedask.__all__:
        if inspect.isfunction(member := getattr(ridgedask, name)):
            names |= set(inspect.signature(member).parameters)
    context = click.Context(main)
    for name in main.list_commands(context):
        names.add(name)
        for option in main.get_command(context, name).params:
            if isinstance(option, click.Option):  # of --refine/--no-refine, the one that users type
                names.add((option.secondary_opts or option.opts)[-1])
    words = {word for page in PAGES for word in re.findall(r"[\w-]+", page.read_text("utf-8"))}
    assert not names - words
