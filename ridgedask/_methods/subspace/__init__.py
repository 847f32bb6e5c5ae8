"""The method of Fornasier, Vybíral and Daubechies: Hessians, PCA, whitening, rank-1 searches."""

from ridgedask._methods.method import Method, Stage
from ridgedask._methods.stages import GRADIENTS, PROBE, PROFILES, REFINE, VERDICT, from_hessians
from ridgedask._methods.subspace import directions, wide
from ridgedask._methods.width import NARROW, WIDE, check_width

DIRECTIONS = from_hessians(directions.find, directions.forecast)
_ENDINGS = {NARROW: Stage.of(REFINE, PROFILES, VERDICT), WIDE: wide.FINISH}
FINISH = Stage(
    lambda run, state: _ENDINGS[state.found.width].run(run, state),
    lambda outlook: _ENDINGS[outlook.width].forecast(outlook),
)
SUBSPACE = Method((PROBE, GRADIENTS, DIRECTIONS, FINISH), check_width)
