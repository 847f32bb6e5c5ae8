"""What `identify` and `approximate` do from their options to their result."""

from typing import TYPE_CHECKING, Any

from ridgedask._cli.stopping import stopping_cleanly

if TYPE_CHECKING:
    from ridgedask._api.result import Result
    from ridgedask._cli.request import Request


def request_of(options: dict[str, Any], surrogate: bool) -> "Request[Any]":
    from ridgedask._cli.request import read_request, read_study

    return read_study(options) if surrogate else read_request(options)


def run(options: dict[str, Any], surrogate: bool = False) -> tuple["Result", str]:
    """The result, and the path of its store."""
    requeues = 0
    advice = "Finished blocks stay in the store, and the same command resumes."
    with stopping_cleanly(advice, lambda: requeues):
        from ridgedask._cli.driver import drive, submitted_launch
        from ridgedask._cli.request import require
        from ridgedask._cli.streams import stdout_reserved

        require(options, "store", "the folder that keeps the run and its result")
        with stdout_reserved():
            request = request_of(options, surrogate)
            if request.cluster is not None and submitted_launch(request):
                requeues = request.cluster.requeue
            return drive(request), str(request.store.path)
