"""The last resort for a classifier of few inputs, with more neurons than its Hessians can show.

A network of sigmoids is grown on its logits, until it explains them down to their noise.
"""

import numpy as np

from ridgedask._errors import TooWide
from ridgedask._methods.continuation import fitted_claims
from ridgedask._methods.method import Claims, Method, Problem
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import Layer
from ridgedask._refinement.repairs import MOST_GROWN, grown
from ridgedask._refinement.value_fit import ValueFit
from ridgedask._runtime.run import Run

# With more inputs, the Hessians show as many neurons as are ever grown.
MOST_INPUTS = 9


def _claims(run: Run, problem: Problem) -> Claims:
    part, whole, p = problem.target.domain, problem.whole.domain, problem.whole.n_outputs
    inner, outer = np.ones((1, MOST_GROWN, whole.dim + 1)), np.ones((MOST_GROWN, p))
    widest, calm = Layer.of(inner, outer, ACTIVATIONS["tanh"]), part.center - whole.center
    fit = ValueFit(run, problem.whole, problem.facts, widest, calm / whole.scale)
    if not fit.explains(best := grown(fit, widest[:0])):
        raise TooWide(
            f"Not a sum of few enough ridges: f's logits have more than Hessians in {whole.dim} "
            f"inputs can show, and no network of up to {MOST_GROWN} sigmoids was found to fit them."
        )
    yield from fitted_claims(run, problem, fit, best)


GROWTH = Method("subspace", _claims, lambda settings: None)
