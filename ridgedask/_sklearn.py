"""`fit` as a scikit-learn regressor."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ridgedask._api.fit import fit
from ridgedask._linalg import Array

_OPTIONS = ("n_ridges", "surrogate", "density", "polish", "search_rows")


class RidgeSumRegressor(RegressorMixin, BaseEstimator):
    """y ≈ offset + linear·x + Σ gᵢ(aᵢ·x), by `ridgedask.fit`, whose arguments these are.

    An integer ``random_state`` is ``fit``'s seed.

    Attributes
    ----------
    result_ : the `ridgedask.Result`, with the profiles, the held-out R² and the verdict.
    directions_ : (n_ridges_, n_features_in_) unit rows aᵢ.
    n_ridges_ : as given, or as chosen by held-out error.
    """

    def __init__(
        self,
        n_ridges: int | None = None,
        *,
        surrogate: bool = False,
        density: str | Callable[[Array], Array] = "estimate",
        polish: bool = True,
        search_rows: int = 10_000,
        random_state: Any = 0,
    ) -> None:
        self.n_ridges = n_ridges
        self.surrogate = surrogate
        self.density = density
        self.polish = polish
        self.search_rows = search_rows
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, multi_output=True, ensure_min_samples=2)
        options = {name: getattr(self, name) for name in _OPTIONS}  # a subclass may add its own
        if not isinstance(seed := self.random_state, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        names = getattr(self, "feature_names_in_", None)
        self.result_ = fit(X, y, input_names=names, seed=seed, **options)
        self.directions_ = self.result_.directions
        self.n_ridges_ = len(self.directions_)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        check_is_fitted(self)
        return self.result_.predict(validate_data(self, X, reset=False), return_std=return_std)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
