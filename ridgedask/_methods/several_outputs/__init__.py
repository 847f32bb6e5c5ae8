"""The subspace method for several outputs, one derivative lower: Jacobians span the wᵢ⊗aᵢ."""

from ridgedask._methods.method import Method, Stage
from ridgedask._methods.several_outputs import neurons, ridges, verdict
from ridgedask._methods.several_outputs.state import OutputsState, check
from ridgedask._methods.stages import values_verdict_work

SEVERAL_OUTPUTS = Method(
    (
        Stage(ridges.probe, ridges.probe_work),
        Stage(ridges.find, ridges.forecast),
        Stage(neurons.find, neurons.forecast),
        Stage(verdict.judge, values_verdict_work),
    ),
    check,
    state=OutputsState,
)
