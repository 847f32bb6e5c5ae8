"""Where ridgedask succeeds, and whether its verdicts and error estimates are true.

Each trial draws an activation, a size, a number of outputs, a conditioning, a noise level, a
domain, a scale of f and a method. It may weaken one neuron, turn it nearly parallel to another, or
confine it to the rim. Every other trial has more neurons than inputs. In turn the network is plain,
gated, or behind a link that `identify` is not told of; noise goes in before the link. With --relu
the networks have kinks, and the method is left to the probe.
"""

from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ridgedask
from ridgedask._linalg import Array
from workflows._common import ListOf, Row, Table, new_figure, show, show_verdicts, workflow
from workflows._planted import (
    FACTORS,
    FORMS,
    SHAPES,
    compare,
    draw_factors,
    draw_kinked,
    in_form,
    plant,
)
from workflows._targets import with_noise

# A direction further off than this is a wrong one.
WRONG = 0.03
# So is a model whose predictions are far off in more than this share of the domain.
MISSED = 0.01


def run_trial(trial: int, relu: bool = False, form: str = "plain") -> Row:
    rng = np.random.default_rng([trial, 1])
    draw = draw_kinked(rng) if relu else draw_factors(rng, list(SHAPES)[trial % 2])
    draw = in_form(draw, form, rng)
    planted, domain, x = plant(draw, rng, trial)
    noisy = with_noise(planted, draw["noise"] * draw["scale"], trial)

    def f(x: Array) -> Array:
        return planted.linked(noisy(x))

    result = ridgedask.identify(
        f, x.shape[1], method=draw["method"], seed=trial, threads=1, **domain
    )
    verdict = {"chosen": result.method, "link": result.link, "queries": result.n_queries}
    verdict |= {"verified": result.verified, "reason": result.reason}
    return draw | compare(planted, result, x) | verdict


def is_wrong(frame: pd.DataFrame) -> pd.Series:
    return (frame.error > WRONG) | (frame.missing_over_floor > 1) | (frame.mispredicted > MISSED)


def audit(frame: pd.DataFrame) -> pd.Series:
    good, right = frame[frame.verified], frame[frame.all_found]
    exact = good[good.noise == 0]
    return pd.Series(
        {
            "trials": len(frame),
            "verified": len(good),
            f"  with a direction off by more than {WRONG}": (good.error > WRONG).sum(),
            "  missing a neuron above the stated floor": (good.missing_over_floor > 1).sum(),
            f"  far off in more than {MISSED:.0%} of the domain": (
                good.mispredicted > MISSED
            ).sum(),
            "  missing one that the limits excuse": (good.n_missing > 0).sum(),
            "  with two neurons as one, within the stated angle": (good.n_merged > 0).sum(),
            "  every error within 10 times its estimate": (good.error_over_estimate <= 10).sum(),
            "  largest error over its estimate": good.error_over_estimate.max(),
            "  median estimate over the error": good.estimate_over_error.median(),
            "  on exact values": len(exact),
            "    with a floor of at most 1e-6 of f": (exact.floor_over_f <= 1e-6).sum(),
            "    with an angle of at most 0.01": (exact.resolution_angle <= 0.01).sum(),
            "found every neuron to 1e-3": len(right),
            "  and verified": right.verified.sum(),
        }
    )


def _plot(frame: pd.DataFrame) -> Figure:
    figure, (estimates, *maps) = new_figure(3)
    good = frame[frame.verified]
    estimates.hist(np.log10(good.error_over_estimate.clip(1e-3, 1e3)), bins=30)
    estimates.set(xlabel="log₁₀ of true error / estimate", ylabel="verified runs")
    for axes, factor in zip(maps, ["domain", "flaw"], strict=True):
        shares = frame.pivot_table("verified", factor, "noise")
        image = axes.imshow(shares.astype(float), vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(shares.shape[1]), [f"{noise:g}" for noise in shares.columns])
        axes.set_yticks(range(len(shares)), shares.index)
        axes.set(xlabel="noise")
    figure.colorbar(image, label="share verified")
    return figure


@workflow
@click.option("--trials", type=click.IntRange(min=1), help="[default: 1000, or 300 with --relu]")
@click.option("--first", type=click.IntRange(min=0), default=0, help="The first trial's seed.")
@click.option("--relu", is_flag=True, help="ReLU networks, in place of smooth ones.")
@click.option("--forms", type=ListOf(click.Choice(FORMS)), default=",".join(FORMS), help="In turn.")
def main(
    quick: bool, out: Path, trials: int | None, first: int, relu: bool, forms: list[str]
) -> None:
    """A seeded sweep that audits the verdict against the planted truth."""
    table = Table(out, "sweep_relu" if relu else "sweep", quick, ["trial", "form"])
    seeds = range(first, first + (trials or (len(forms) if quick else 300 if relu else 1000)))
    turn = 2 - len(forms) % 2  # so that each form gets both widths, which alternate
    keys = [{"trial": trial, "form": forms[trial // turn % len(forms)]} for trial in seeds]
    frame = table.filled(keys, partial(run_trial, relu=relu))
    parts = [*frame.groupby("form", sort=False), *frame.groupby("width"), ("all", frame)]
    show(pd.DataFrame({name: audit(part) for name, part in parts}))
    show(frame.pivot_table("verified", "domain", "noise"))
    table.save_plot(_plot(frame))
    named = ["trial", "form", "shape", *FACTORS, "error", "reason"]
    show_verdicts(frame[named], frame.verified, wrong=is_wrong(frame), right=frame.all_found)


if __name__ == "__main__":
    main()
