"""The subspace method for several outputs, one derivative lower: Jacobians span the wᵢ⊗aᵢ."""

from ridgedask._methods.method import Method, Stage
from ridgedask._methods.several_outputs import neurons, ridges, verdict
from ridgedask._methods.several_outputs.state import OutputsState, check

SEVERAL_OUTPUTS = Method(
    (
        Stage(ridges.probe, ridges.probe_work),
        Stage(ridges.find, ridges.forecast),
        Stage(neurons.find, neurons.forecast),
        Stage(verdict.judge, verdict.forecast),
    ),
    check,
    state=OutputsState,
)
