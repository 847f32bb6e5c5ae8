"""`ridgedask export`"""

from ridgedask._api.result import load
from ridgedask._cli.printing import print_rows
from ridgedask._cli.stopping import NOT_VERIFIED
from ridgedask._report.words import verdict_text


def export(store: str, output: str, activation: str | None, dtype: str) -> None:
    network = load(store).to_network(activation)
    network.save(output, dtype)
    print_rows({"Wrote": output, "Verdict": verdict_text(network.verified, network.reason)})
    if not network.verified:
        raise SystemExit(NOT_VERIFIED)
