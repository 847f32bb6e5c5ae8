"""A stored model's sensitivity indices: over which law, and for which groups of inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._model.law import CLEARLY, POSSIBLY, Law, linked, missed_pair
from ridgedask._model.sobol import MOST_INPUTS, REPLICATES, Sensitivity, sobol_indices
from ridgedask._report.stored import StoredModel
from ridgedask._settings import checked_bounds
from ridgedask._targets.design import Design
from ridgedask._targets.marginals import InputBox

# Summaries and reports show the indices of so many inputs and terms, which take seconds.
_SHOWN_INPUTS, _SHOWN_WEIGHTS = 50, 20_000
# Points of one replicate of the indices. A process costs its rows times dim² for each.
_POINTS, _FEWER_POINTS, _COSTLY = 512, 128, 100_000


class NoCopulaError(UsageError):
    """The table's inputs depend on each other in a way that no Gaussian copula describes."""


@dataclass(frozen=True)
class Indices:
    values: Sensitivity
    law: Law
    caveats: list[str]


def _players(groups: Any, names: list[str]) -> tuple[Array, list[str]]:
    """For each input its group, and their names. An input in none stands alone, after them."""
    if not isinstance(groups, Mapping):
        raise UsageError(
            'groups must be a dict of lists of inputs, such as {"both": ["x0", "x1"]}.'
        )
    players = np.full(len(names), -1)
    for k, (group, members) in enumerate(groups.items()):
        members = (
            list(members) if np.iterable(members) and not isinstance(members, str) else [members]
        )
        for member in members or ["nothing"]:
            if member not in names and member not in range(len(names)):
                raise UsageError(
                    f"The group {group!r} holds {member!r}, and the inputs are {', '.join(names)}."
                )
            if players[i := names.index(member) if member in names else int(member)] >= 0:
                raise UsageError(f"{names[i]} stands twice in the groups.")
            players[i] = k
    alone = np.flatnonzero(players < 0)
    players[alone] = len(groups) + np.arange(len(alone))
    return players, [*map(str, groups), *(names[i] for i in alone)]


def _table_laws(model: StoredModel, sample: Array, independent: bool) -> tuple[Law, list[Law]]:
    """And those of the table's resampled rows, with any correlation that it leaves likely."""
    inputs, names = model.groups()
    clear, likely = (
        np.eye(len(names), dtype=bool) if independent else linked(sample, inputs, chance)
        for chance in (CLEARLY, POSSIBLY)
    )
    law = Law.of_table(sample, inputs, clear)
    if not independent and (pair := missed_pair(law, sample, inputs)):
        raise NoCopulaError(
            f"{names[pair[0]]} and {names[pair[1]]} depend on each other in a way that a Gaussian "
            "copula does not describe, so there are no indices under the table's own law. "
            "sensitivity(independent=True) ignores that, and asks the model about combinations "
            "that the table may lack."
        )
    tables = np.random.default_rng(0).choice(sample, (REPLICATES, len(sample)))
    return law, [Law.of_table(table, inputs, likely) for table in tables]


def _misfits(model: StoredModel) -> Array:
    """(p,) Of `identify`, one output may have all the error."""
    bounds, p = model.accuracy.get("misfit_bounds"), model.ridges.n_outputs
    whole = model.snapshot.outcome["verdict"]["misfit"] * p**0.5
    return np.full(p, whole) if bounds is None else bounds


def indices(
    model: StoredModel,
    sample: Array | None = None,
    bounds: Any = None,
    groups: Any = None,
    independent: bool = False,
) -> Indices:
    if model.dim > MOST_INPUTS:
        raise UsageError(f"Sobol indices take {MOST_INPUTS:,} inputs at most, not {model.dim}.")
    if sample is not None and bounds is not None:
        raise UsageError("Give x or bounds, not both.")
    if sample is not None and (len(sample) < 2 or not np.isfinite(sample).all()):
        raise UsageError("x must have at least two rows, and no cell that is NaN or infinite.")
    players, names = _players({} if groups is None else groups, model.groups()[1])
    design, extent = model.design if sample is None else None, sample
    if bounds is not None:
        if model.categories:
            raise UsageError("A category has no bounds. Give x, or neither x nor bounds.")
        extent = np.array(bounds := checked_bounds(bounds, model.dim))
        design = Design(InputBox.of(model.snapshot.settings | {"bounds": bounds}))
    resampled: list[Law] = []
    if design:
        law = (replace(design, correlation=None) if independent else design).law
    elif sample is None and "inputs" not in model.snapshot.outcome:
        raise UsageError(
            "Sobol indices need the inputs' distributions, and this result knows neither a box nor "
            "its table. Give bounds=(lower, upper), or a table x whose columns are the inputs."
        )
    else:
        table = model.snapshot.outcome["inputs"]["sample"] if sample is None else sample
        law, resampled = _table_laws(model, table, independent)
    outside = extent is not None and model.outside(extent)
    caveats = ["These inputs reach outside the data, where the model is a guess."] * bool(outside)
    centres = len(model.surrogate.parts[0].members[0].process.centres) if model.surrogate else 0
    points = _FEWER_POINTS if centres * model.dim**2 > _COSTLY else _POINTS
    values = sobol_indices(model.predict, law, resampled, players, names, _misfits(model), points)
    return Indices(values, law, caveats)


def is_shown(model: StoredModel) -> bool:
    """Summaries do not wait for a large model."""
    size = len(model.ridges) * (model.dim + model.ridges.n_outputs)
    return model.dim <= _SHOWN_INPUTS and size <= _SHOWN_WEIGHTS and model.ranges is not None


def shown_indices(model: StoredModel) -> Indices | str:
    """Or else what there is to say in their place."""
    if not is_shown(model):
        return ""
    try:
        return indices(model)
    except NoCopulaError as error:
        return str(error)
