"""Any model as a scikit-learn estimator. It needs the extra `sklearn`."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from harness.core.arrays import Floats
from harness.models.model import Model
from harness.models.training import train_model


class PowerRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Trains the model of this name. A DataFrame's labels, such as `workload`, are used as such."""

    def __init__(
        self,
        model: str = "auto",
        settings: Mapping[str, object] | None = None,
        target: str = "power_w",
        seed: int = 0,
    ) -> None:
        self.model, self.settings, self.target, self.seed = model, settings, target, seed

    @classmethod
    def of(cls, model: Model) -> Self:
        """Wrap a model that is already trained. An array's columns are its `features`."""
        wrapped = cls(model.card.model, model.card.options, model.card.target)
        wrapped.model_, wrapped.columns_ = model, model.features
        return wrapped

    def fit(self, X: ArrayLike | pd.DataFrame, y: ArrayLike) -> Self:
        """Train on these rows, with no held-out scores."""
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X)).add_prefix("x")
        self.columns_ = [str(name) for name in frame.columns]
        self.n_features_in_ = len(self.columns_)
        self.model_ = train_model(
            frame.set_axis(self.columns_, axis="columns").assign(**{self.target: np.ravel(y)}),
            model=self.model,
            target=self.target,
            features=None if frame is X else self.columns_,
            options=self.settings,
            seed=self.seed,
            evaluate=False,
        )
        return self

    def predict(self, X: ArrayLike | pd.DataFrame) -> Floats:
        """Return one estimate a row."""
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            return self.model_.predict(X)
        return self.model_.predict(pd.DataFrame(np.asarray(X), columns=self.columns_))
