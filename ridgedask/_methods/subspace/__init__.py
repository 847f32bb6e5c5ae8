"""The method of Fornasier, Vybíral and Daubechies: Hessians, PCA, whitening, rank-1 searches."""

from ridgedask._methods.method import Method
from ridgedask._methods.stages import GRADIENTS, PROBE, PROFILES, REFINE, VERDICT, from_hessians
from ridgedask._methods.subspace import directions
from ridgedask._methods.width import check_width

DIRECTIONS = from_hessians(directions.find, directions.forecast)
SUBSPACE = Method((PROBE, GRADIENTS, DIRECTIONS, REFINE, PROFILES, VERDICT), check_width)
