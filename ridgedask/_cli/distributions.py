"""The file of `--distributions`."""

from pathlib import Path
from typing import Any

import yaml
from scipy import stats

from ridgedask._errors import UsageError

_FORM = "load: {lognorm: {s: 0.5, scale: 100}}"
_KEYS = {"distributions", "correlation"}


def _frozen(name: str, entry: Any) -> Any:
    if not (isinstance(entry, dict) and len(entry) == 1):
        raise UsageError(f"{name} must have one distribution, as in {_FORM}")
    ((kind, arguments),) = entry.items()
    if not isinstance(family := vars(stats).get(kind), stats.rv_continuous | stats.rv_discrete):
        raise UsageError(
            f"{name} has {kind!r}, which is no univariate distribution of scipy.stats."
        )
    try:  # YAML takes 1e5 for text
        if isinstance(arguments, list):
            return family(*map(float, arguments))
        return family(**{key: float(value) for key, value in dict(arguments or {}).items()})
    except (TypeError, ValueError) as error:
        scale = ["scale"] * isinstance(family, stats.rv_continuous)
        takes = ", ".join(filter(None, [family.shapes, "loc", *scale]))
        raise UsageError(
            f"{name} has {arguments}, and {kind} takes the numbers {takes}."
        ) from error


def read_distributions(path: str) -> tuple[dict[str, Any], Any]:
    """By the inputs' names, and their correlation."""
    try:
        content = yaml.safe_load(Path(path).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"Cannot read {path} as YAML: {error}") from error
    entries = content.get("distributions") if isinstance(content, dict) else None
    if not (entries and isinstance(entries, dict)) or set(content) - _KEYS:
        raise UsageError(
            f"{path} must have the key distributions, with a line such as {_FORM} for each input, "
            "and no other key but correlation."
        )
    frozen = {str(name): _frozen(f"In {path}, {name}", entry) for name, entry in entries.items()}
    return frozen, content.get("correlation")
