"""Arithmetic on many tensors at once. Eager torch spends more on a call than on its work."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_adacomp.training import runtime
from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor

if runtime.NAME == "torch":
    import torch

Variables = Sequence[keras.Variable] | Mapping[int, keras.Variable]
OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


class Bundle(dict[int, Tensor]):
    """Tensors by the place of their weight.

    An operand is one scalar, or a bundle or a list with something at each place. On torch `+=` and
    its kin overwrite the tensors, so use them only on new ones, or on those that you then `store`.
    """

    @classmethod
    def read(cls, variables: Variables, places: Iterable[int]) -> Self:
        """The values of the variables at these places, in their widened types."""
        return cls({p: runtime.dense(variables[p], runtime.widened(variables[p])) for p in places})

    def store(self, variables: Variables) -> None:
        for place, tensor in self.items():
            if runtime.NAME != "torch" or tensor is not variables[place].value:
                variables[place].assign(tensor)

    def only(self, places: Iterable[int]) -> "Bundle":
        return Bundle({place: self[place] for place in places if place in self})

    def sqrt(self) -> "Bundle":
        if runtime.NAME == "torch" and self:
            return Bundle(zip(self, torch._foreach_sqrt([*self.values()]), strict=True))
        return Bundle({place: ops.sqrt(tensor) for place, tensor in self.items()})

    def toward(self, other: "Bundle", share: Tensor, in_place: bool = False) -> "Bundle":
        """This share of the way to `other`, with at most one new tensor for each place."""
        share = float(share) if scalars.on_host(share) else share
        if runtime.NAME == "torch" and self and isinstance(share, float):
            lerp = torch._foreach_lerp_ if in_place else torch._foreach_lerp
            found = lerp([*self.values()], [other[place] for place in self], share)
            return self if in_place else Bundle(zip(self, found, strict=True))
        change = other.only(self) - self
        change *= share
        change += self
        return change

    def __sub__(self, other: Any) -> "Bundle":
        return self._combine("sub", other)

    def __mul__(self, other: Any) -> "Bundle":
        return self._combine("mul", other)

    def __iadd__(self, other: Any) -> "Bundle":
        return self._combine("add", other, in_place=True)

    def __isub__(self, other: Any) -> "Bundle":
        return self._combine("sub", other, in_place=True)

    def __imul__(self, other: Any) -> "Bundle":
        return self._combine("mul", other, in_place=True)

    def __itruediv__(self, other: Any) -> "Bundle":
        return self._combine("div", other, in_place=True)

    def _combine(self, name: str, other: Any, in_place: bool = False) -> "Bundle":
        each = isinstance(other, dict | list | tuple)
        others = [other[place] if each else other for place in self]
        if runtime.NAME != "torch" or not self:
            found = map(OPERATORS[name], self.values(), map(_like, others, self.values()))
        else:
            # Private, but Keras's own optimizers rely on these.
            combine = getattr(torch, f"_foreach_{name}{'_' * in_place}")
            found = combine([*self.values()], others if each else other)
            if in_place:
                return self
        return Bundle(zip(self, found, strict=True))


def _like(value: Any, tensor: Tensor) -> Any:
    alike = isinstance(value, float) or value.dtype == tensor.dtype
    return value if alike else ops.cast(value, tensor.dtype)
