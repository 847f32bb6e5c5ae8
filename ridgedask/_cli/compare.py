"""`ridgedask compare`"""

from typing import Any

from ridgedask._api.compare import compare as run_comparison
from ridgedask._cli.printing import print_json, print_rows, stdout_reserved
from ridgedask._cli.request import check_local_workers
from ridgedask._cli.stopping import NOT_VERIFIED
from ridgedask._cluster.connect import connect
from ridgedask._report.words import quantity


def compare(target: str, workers: int | None, as_json: bool, **options: Any) -> None:
    check_local_workers(workers)
    with stdout_reserved(), connect(workers) as client:
        comparison = run_comparison(target, client=client, **options)
    if as_json:
        findings = [vars(finding) for finding in comparison.findings]
        print_json({"same": comparison.same} | vars(comparison) | {"findings": findings})
    else:
        floor = quantity(comparison.detection_floor)
        rows = {
            "Verdict": "the same" if comparison.same else "NOT the same",
            "Findings": "\n".join(f"{one.kind}: {one}" for one in comparison.findings),
            "Precision": comparison.precision,
            "Detection floor": f"{floor} of the output (a smaller fault may not show)",
            "Queries": f"{comparison.n_queries:,}",
        }
        print_rows(rows)
    if not comparison.same:
        raise SystemExit(NOT_VERIFIED)
