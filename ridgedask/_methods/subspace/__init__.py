"""The method of Fornasier, Vybíral and Daubechies: Hessians, PCA, whitening, rank-1 searches."""

from ridgedask._methods.method import Method
from ridgedask._methods.stages import GRADIENTS, PROBE, PROFILES, REFINE, VERDICT, from_hessians
from ridgedask._methods.subspace import hessian_space
from ridgedask._methods.width import check_width

DIRECTIONS = from_hessians(hessian_space.find, hessian_space.forecast)
SUBSPACE = Method((PROBE, GRADIENTS, DIRECTIONS, REFINE, PROFILES, VERDICT), check_width)
