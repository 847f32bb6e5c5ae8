"""The problems of the scaling studies, and one measured run of each."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import click
import pandas as pd

import ridgedask
from workflows import block, large
from workflows._blocks import planted_block
from workflows._common import Command, ListOf, Row
from workflows._timing import ORACLES, Place

_NEURONS_AN_INPUT, _FEWEST_INPUTS = 4, 16


@dataclass(frozen=True)
class Kind:
    power: int  # of m, in the work
    sizes: tuple[int, ...]  # for scaling_size
    size: int  # for one worker in scaling_workers


# The first three are networks of FVD section 9 with ε = 1 and d = m. The last is a GELU block with
# d = p = m/4, from values.
KINDS = {
    "full": Kind(4, (125, 250, 500), 400),  # whole Hessians, and the tall-skinny SVD
    "compressed": Kind(4, (125, 250, 500), 400),  # whole Hessians, and the compressed SVD
    "sketch": Kind(3, (250, 500, 1000), 500),
    "outputs": Kind(3, (256, 512, 1024), 512),
}

# Headings in the printed tables, and their columns.
FIGURES = {
    "Y, MiB": "y_mib",
    "Seconds": "seconds",
    "TFLOP": "dgemm_tflop",
    "Critical path, s": "path_seconds",
    "Of it the driver": "path_driver",
    "Read / Y": "read_over_y",
    "Sent / Y": "sent_over_y",
    "Largest process, MiB": "largest_mib",
}


def figures(totals: pd.DataFrame) -> pd.DataFrame:
    """Those that the runs have, under their headings."""
    totals = totals.assign(y_mib=totals.y_bytes / 2**20)
    return totals.rename(columns={v: k for k, v in FIGURES.items()}).filter(FIGURES)


def case_options(*default: str) -> Command:
    """Add ``cases``, ``oracle`` and ``starts``."""
    cases = click.option("--cases", type=ListOf(click.Choice(KINDS)), default=",".join(default))
    oracle = click.option("--oracle", type=ORACLES, default="gradient", help="For one output.")
    return lambda function: cases(oracle(large.starts_option(function)))


@dataclass(frozen=True)
class Case:
    kind: str
    m: int
    oracle: str
    starts: str
    place: Place
    quick: bool

    def _measure(self) -> list[Row]:
        scratch, workers = self.place.scratch, self.place.client
        if self.kind == "outputs":
            dim = max(_FEWEST_INPUTS, self.m // _NEURONS_AN_INPUT)
            load = partial(planted_block, self.m, dim, dim)
            return block.measure(load, scratch, workers, self.quick)
        options = {"sketch": self.kind == "sketch" and "auto", "starts": self.starts}
        if self.kind == "compressed":
            options["svd"] = "compressed"
        with workers() as client:
            options["memory_limit"] = self.place.memory_limit if client is None else None
            network = ridgedask.random_network(self.m)
            return large.measure(network, self.oracle, scratch, client, self.quick, **options)

    def measure(self) -> list[Row]:
        """A row for each stage, and the total. The driver and the workers are new processes, whose
        peak memory owes nothing to an earlier case. Starting them is not timed."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(self._measure).result()
