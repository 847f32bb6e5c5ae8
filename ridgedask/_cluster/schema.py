"""The keys of a cluster config as a JSON Schema. A description says what a value must be."""

import difflib
import math
from typing import Any

from dask.utils import parse_bytes, parse_timedelta
from jsonschema import Draft4Validator, FormatChecker  # later drafts take 2.0 for an integer

from ridgedask._errors import UsageError

Schema = dict[str, Any]

_FORMATS = FormatChecker(())
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
# A line break would end a directive, and start a command.
_FORMATS.checks("line")(lambda value: str(value).isprintable())
_FORMATS.checks("size", _UNREADABLE)(lambda value: 0 < parse_bytes(value) < math.inf)
_FORMATS.checks("time", _UNREADABLE)(lambda value: 0 < parse_timedelta(value) < math.inf)


def _kind(description: str, *types: str, **rules: Any) -> Schema:
    return {"description": description, "type": list(types), **rules}


def _section(**keys: Schema) -> Schema:
    return _kind("a section of keys", "object", properties=keys, additionalProperties=False)


_TEXT = _kind("one line of text", "string", format="line")
_WORD = _kind("one line of text", "string", "integer", format="line")
_COUNT = _kind("a whole number of at least 1", "integer", minimum=1)
_LINES = _kind("a list of single lines", "array", items=_TEXT)
_TIME = _kind(
    "a number of seconds, or a time such as 10 minutes", "string", "number", format="time"
)

JOB = _section(
    **dict.fromkeys(["queue", "account", "job_mem"], _WORD),
    **dict.fromkeys(["cores", "job_cpu"], _COUNT),
    **dict.fromkeys(["job_extra_directives", "job_directives_skip"], _LINES),
    **dict.fromkeys(["shebang", "python"], _TEXT),
    memory=_kind("a size such as 4GiB", "string", "number", format="size"),
    # YAML reads a bare 1:30:00 as the number 5400, which SLURM would take for minutes.
    walltime=_kind('a time in quotes, such as "01:30:00"', "string", format="line"),
    job_script_prologue=_kind("a list of commands", "array", items=_kind("text", "string")),
)
WORKER = _section(
    **JOB["properties"],
    **dict.fromkeys(["name", "interface", "worker_command"], _TEXT),
    **dict.fromkeys(["local_directory", "log_directory", "shared_temp_directory"], _TEXT),
    processes=_COUNT,
    death_timeout=_TIME,
    worker_extra_args=_kind("a list of arguments", "array", items=_WORD),
    scheduler_options=_section(
        **dict.fromkeys(["host", "interface", "contact_address"], _TEXT),
        port=_kind("a port number", "integer", minimum=0, maximum=2**16 - 1),
        dashboard_address=_WORD,
        allowed_failures=_COUNT,
        worker_ttl=_TIME,
    ),
)
FILE = _section(
    jobqueue=_section(slurm=WORKER),
    ridgedask=_section(
        workers=_COUNT,
        tls=_kind("true or false", "boolean"),
        requeue=_kind("a whole number", "integer", minimum=0),
        driver=JOB,
    ),
)
OLDER_KEYS = {
    "extra": "worker_extra_args",
    "env_extra": "job_script_prologue",
    "job_extra": "job_extra_directives",
    "header_skip": "job_directives_skip",
    "project": "account",
}
_RENAMED = OLDER_KEYS | {"partition": "queue"}


def _respelt(values: Any, schema: Schema) -> Any:
    """Dask takes - and _ in a key alike, and a key without a value as absent."""
    if not (isinstance(values, dict) and (keys := schema.get("properties"))):
        return values
    items = ((str(key).replace("-", "_"), value) for key, value in values.items())
    return {
        key: _respelt(value, keys.get(key, {}))
        for key, value in items
        if value is not None or key not in keys | _RENAMED
    }


def checked(values: Any, schema: Schema, source: str) -> dict[str, Any]:
    """``values`` under the names of dask-jobqueue's keyword arguments, if they fit ``schema``."""
    values = _respelt(values, schema)
    error: Any = next(Draft4Validator(schema, format_checker=_FORMATS).iter_errors(values), None)
    if error is None:
        return values
    path = ".".join(map(str, error.path)).replace("_", "-")
    where, value, rules = f"{path} of {source}" if path else source, error.instance, error.schema
    if error.validator != "additionalProperties":
        raise UsageError(f"{where} must be {rules['description']}, not {value!r:.60}.")
    keys = rules["properties"]
    key = next(key for key in value if key not in keys)
    close = difflib.get_close_matches(_RENAMED.get(key, key), keys, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(keys)}."
    raise UsageError(f"{where} has an " + f"unknown key {key!r}. {advice}".replace("_", "-"))
