"""The subspace method for several outputs, one derivative lower: Jacobians span the wᵢ⊗aᵢ."""

from ridgedask._errors import UsageError
from ridgedask._methods.method import Method
from ridgedask._methods.several_outputs import hessians, jacobians
from ridgedask._settings import Settings


def check(settings: Settings) -> None:
    advice = "Choose one output, as in lambda x: f(x)[:, 0] or with --output"
    if settings.gradient:
        raise UsageError(
            f"f has several outputs, and a gradient is for one. {advice}, or leave it out."
        )
    if settings.method in ("pencil", "dantzig"):
        raise UsageError(
            f'f has several outputs, and method="{settings.method}" takes one. {advice}, or leave '
            "the method out."
        )
    if settings.as_in_the_paper:
        raise UsageError(
            'f has several outputs, but refine=False, gamma and starts="random" ask for the '
            f"paper's method, which takes one. {advice}, or leave those out."
        )


JACOBIANS = Method("subspace", jacobians.claims, check)
HESSIANS = Method("subspace", hessians.claims, check)
