"""The oracles that users pass to `keras_tuner.Tuner`."""

from __future__ import annotations

import numbers
from typing import Any

from .arguments import check_positive
from .bandit_oracle import BanditOracle
from .bandits.adaptive import AdaptiveZooming
from .bandits.arms import Bandit
from .bandits.blie import BLiE
from .bandits.paper import PaperZooming


def zooming(variant: str, radius_scale: float | None) -> tuple[Bandit, dict[str, Any]]:
    """Returns a Zooming bandit, and the settings that a stored project must share with it."""
    if variant not in ("adaptive", "paper"):
        raise ValueError(f'`variant` must be "adaptive" or "paper", but is {variant!r}.')
    radius_scale = 1.0 if radius_scale is None else radius_scale
    check_positive("radius_scale", radius_scale, numbers.Real)
    bandit = (PaperZooming if variant == "paper" else AdaptiveZooming)(radius_scale)
    return bandit, {"variant": variant, "radius_scale": float(radius_scale)}


class ZoomingOracle(BanditOracle):
    """Searches the learning rate, alone or with other hyperparameters, as a Lipschitz bandit.

    Use it with any `keras_tuner.Tuner`. `ZoomingTuner` adds early stops and compile reuse.
    From "Learning Rate Optimization for Deep Neural Networks Using Lipschitz Bandits".

    Args:
        objective: A metric's name, a `keras_tuner.Objective`, a list of them, or `"loss_area"`.
        max_trials: How many runs to train, replays included.
        variant: `"adaptive"`, or `"paper"` for Algorithm 1 as published.
        radius_scale: Multiplies the confidence radius r_t(x); 1 by default. The paper's
            experiments use 0.1.
        seed: Makes the choices repeatable.
        **kwargs: The other arguments of `keras_tuner.Oracle`.

    Example:
        >>> import keras_tuner as kt
        >>> space = kt.HyperParameters()
        >>> _ = space.Float("learning_rate", 1e-5, 1, sampling="log")
        >>> oracle = ZoomingOracle("val_loss", max_trials=8, hyperparameters=space)
        >>> oracle.verbose = 0
        >>> oracle.create_trial("tuner0").hyperparameters.values
        {'learning_rate': 0.01}
    """

    def __init__(
        self,
        objective: Any,
        max_trials: int,
        variant: str = "adaptive",
        radius_scale: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_positive("max_trials", max_trials)
        super().__init__(*zooming(variant, radius_scale), objective, max_trials, seed, **kwargs)


class BLiEOracle(BanditOracle):
    """Batched Lipschitz Exploration, the Zooming paper's second baseline; a reconstruction.

    It gives each trial a length, `hp.values["tuner/epochs"]`, which your `HyperModel.fit` must
    pass to `model.fit`. Without that, every trial trains for the epochs given to `search`.

    Args:
        objective: As for `ZoomingOracle`.
        max_trials: The most runs to train.
        max_total_epochs: The most epochs to train, over all runs.
        alpha: A cell of edge r is dropped when it is more than alpha * r worse than the best, in
            the units of the objective.
        beta: A cell of edge r trains for r^-beta epochs.
        seed: Makes the choices repeatable.
        **kwargs: The other arguments of `keras_tuner.Oracle`.
    """

    def __init__(
        self,
        objective: Any,
        max_trials: int,
        max_total_epochs: int = 300,
        alpha: float = 0.1,
        beta: float = 1.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_positive("max_trials", max_trials)
        check_positive("max_total_epochs", max_total_epochs)
        check_positive("alpha", alpha, numbers.Real)
        check_positive("beta", beta, numbers.Real)
        if beta > 60 or max_total_epochs < 2 * 2**beta:
            raise ValueError(
                f"BLiE's first round needs 2 * 2**beta epochs, but beta is {beta} and "
                f"`max_total_epochs` is {max_total_epochs}. Raise the budget or lower beta."
            )
        bandit = BLiE(max_trials, max_total_epochs, alpha, beta)
        settings = {"variant": "blie", "alpha": float(alpha), "beta": float(beta)}
        super().__init__(bandit, settings, objective, max_trials, seed, **kwargs)
