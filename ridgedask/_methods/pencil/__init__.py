"""The pencil method: for m ≤ d, a handful of Hessians determine the directions."""

from ridgedask._methods.method import Method
from ridgedask._methods.pencil import directions
from ridgedask._methods.stages import GRADIENTS, PROBE, PROFILES, REFINE, VERDICT, from_hessians

DIRECTIONS = from_hessians(directions.find, directions.forecast)
PENCIL = Method((PROBE, GRADIENTS, DIRECTIONS, REFINE, PROFILES, VERDICT), directions.check)
