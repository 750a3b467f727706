"""What an Adacomp attaches to the model and the loss scaler around it, so as to need no callback.

Keras tells an optimizer of neither, so they are found among its callers.
"""

from typing import TYPE_CHECKING, Any

import keras
from keras import ops

from keras_adacomp.training import keras_private, runtime
from keras_adacomp.training.rules import average
from keras_adacomp.training.rules.scalars import Tensor
from keras_adacomp.training.step import Step

if TYPE_CHECKING:
    from keras_adacomp.training.adacomp import Adacomp


def adacomps(model: keras.Model) -> list["Adacomp"]:
    """The model's Adacomp optimizers, inside Keras's wrappers or not."""
    optimizer = unscaled(model)
    inner = getattr(optimizer, "optimizers", [optimizer])
    found = [o for o in inner if isinstance(getattr(o, "step", None), Step)]
    return [o for o in found if o.built or not optimizer.built]  # a group may have no weights


def unscaled(model: keras.Model) -> Any:
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)


def join_model() -> None:
    """Or `EarlyStopping` and `ModelCheckpoint` would judge and keep the newest weights."""
    if model := keras_private.caller(keras.Model):
        keras_private.on_validation(model, _show_average)


def _show_average(model: keras.Model, steps: int | None) -> None:
    # The next step itself goes back to the newest weights, as it does in a run resumed from here.
    if steps is None or steps >= average.SHORTEST_FIT:
        for optimizer in adacomps(model):
            optimizer.step.show(True)


def join_scaler(optimizer: "Adacomp") -> bool:
    """Have the `LossScaleOptimizer` that is building this one pass the loss on.

    Returns whether that is too late for a step that is under way.
    """
    if not (scaler := keras_private.caller(keras.optimizers.LossScaleOptimizer, "build")):
        return False
    scale_loss, check_finite = scaler.scale_loss, scaler.check_finite

    @runtime.as_written
    def feed(loss: Tensor) -> Tensor:
        optimizer.observe_loss(loss)
        return scale_loss(loss)

    def passes(grads: list[Tensor]) -> Tensor:
        """Let through a step whose loss is not finite: no scale helps it, but a rollback may."""
        finite, loss = check_finite(grads), optimizer.pending_loss()
        return finite if loss is None else finite | ~ops.isfinite(loss)

    vars(scaler).update(scale_loss=feed, check_finite=passes)
    return keras_private.caller(type(scaler), "apply") is scaler
