"""The method of Tyagi and Cevher: one ridge, by low-rank recovery of its gradients."""

from ridgedask._methods.dantzig import recovery
from ridgedask._methods.method import Method, Stage
from ridgedask._methods.stages import PROBE, PROFILES, VERDICT

DIRECTION = Stage(recovery.find, recovery.forecast)
DANTZIG = Method((PROBE, DIRECTION, PROFILES, VERDICT), recovery.check, n_ridges=1)
