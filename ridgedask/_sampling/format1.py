"""Whether the samples of a format 1 store still serve. It did not record where they were taken."""

import numpy as np

from ridgedask._runtime.run import random_stream
from ridgedask._runtime.steps import tag
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.stencil import base_points, room_left
from ridgedask._sampling.steps import Probe
from ridgedask._targets.domain import Ball

_RELEASED = "fc187251992b3236"


def samples_as_format_1() -> bool:
    """Whether today's rules choose that release's steps and points, for two functions."""
    domain, choices = Ball.around_origin(3, 1.0), []
    for oracle_noise in (None, 1e-9):
        probe = Probe(1e-9, oracle_noise, 1.0, 2.0, 30.0, 400.0, 1.0)
        steps = [
            rule(c) for rule in (probe.gradient_step, probe.hessian_step) for c in (False, True)
        ]
        lengths = np.array([step.length for step in steps[1:]])
        points = base_points(domain, probe, random_stream(0, "format"), 2)
        choices += [steps[0].length, lengths, points * room_left(domain, Frame(None, lengths), 2)]
    return tag(*choices) == _RELEASED
