"""The layers of a network that have been called but not yet run.

A norm, an activation, a `cat` or a nearest upsampling runs no kernel: it only changes how its value
is read. A layer that writes a volume looks at what follows it, and takes on what it can.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from torchops.graph import gradients
from torchops.graph.values import (
    Value,
    deferred,
    inner_format,
    needs_gradient,
    new_volume,
    recorded,
    stand_in,
    stored,
)
from torchops.ops import fused
from torchops.ops.fused import NOTHING, Activation, Piece, as_arguments
from torchops.routing.volume_calls import track


class Node:
    value: Value | None = None
    holder: Callable[[], object] | None = None  # a weak reference to what the program knows it by
    is_wanted = False  # as a stock tensor
    is_fresh = False  # its value's tensor was made for it
    uses = 0

    def __init__(
        self, inputs: Sequence["Node"], shape: Sequence[int], last: bool, dtype: Any = None
    ) -> None:
        """`last` is the format that stock gives it."""
        self.inputs, self.shape, self.last = inputs, tuple(shape), last
        self.dtype: torch.dtype = dtype or inputs[0].dtype
        self.users: list[Node] = []  # that have yet to run
        for node in inputs:
            node.users.append(self)
            node.uses += 1

    def run(self) -> None:
        """Gives it its value, or a later node whose work it takes on."""
        raise NotImplementedError

    @property
    def is_due(self) -> bool:
        """In its turn. An earlier node may have taken on its work, and its input's."""
        return not self.value and bool(self.inputs) and all(node.value for node in self.inputs)

    def leave(self) -> None:
        """Lets go of its inputs, which frees those that nothing else needs."""
        for node in self.inputs:
            node.users.remove(self)
        self.inputs = ()

    def hold(self, holder: object) -> None:
        self.holder = weakref.ref(holder)

    @property
    def is_held(self) -> bool:
        return self.holder is not None and self.holder() is not None

    @property
    def has_effects(self) -> bool:
        return False

    @property
    def sole_user(self) -> "Node | None":
        return self.users[0] if self.uses == len(self.users) == 1 and not self.is_held else None

    @property
    def is_measured(self) -> bool:
        return any(
            user.measures if isinstance(user, Norm) else isinstance(user, Cat) and user.is_measured
            for user in self.users
        )

    @property
    def written_format(self) -> bool:
        return self.last if self.is_wanted and not self.uses else inner_format(self.shape)

    def get(self) -> Value:
        assert self.value
        return (
            self.value._replace(is_private=False)
            if self.value.is_private and not self.sole_user
            else self.value
        )

    def copy(self, last: bool, measures: bool = False) -> Value:
        target, value = new_volume(self.shape, self.dtype, last), self.get()
        moments = fused.add(
            *as_arguments(value.pieces), [target, NOTHING, NOTHING], 0, [], [], measures
        )
        target = recorded(target, [value.tracked], gradients.of_sum)
        return stored(Piece(target, moments=moments if measures else NOTHING))

    def store(self, measures: bool = False) -> Value:
        """From now on it is a tensor of the network's own."""
        self.value, self.is_fresh = self.copy(inner_format(self.shape), measures), True
        return self.get()

    def get_stored(self) -> Value:
        return self.get() if self.get().is_stored else self.store()

    def get_for_later(self) -> Value:
        """For a layer that stock would not save its input for: the program may write to that before
        the backward pass reads it."""
        return self.store() if torch.is_grad_enabled() and self.get().is_shared else self.get()

    def get_tensor(self) -> Tensor:
        """With gradients a copy is not kept, or later layers would save it."""
        if not torch.is_grad_enabled():
            return self.get_stored().pieces[0].stored
        is_own = self.get().is_stored and not self.get().is_shared
        return (self.get() if is_own else self.copy(inner_format(self.shape))).pieces[0].stored

    def as_stock(self) -> Tensor:
        """A tensor that nothing else reads, with stock's strides."""
        assert self.value
        tensor = self.value.pieces[0].stored
        is_own = self.is_fresh and not self.uses
        if is_own and tensor.stride() == strides_of(self.shape, self.last):
            return tensor
        return self.copy(self.last).pieces[0].stored


def strides_of(shape: Sequence[int], last: bool) -> tuple[int, ...]:
    _, channels, depth, height, width = shape
    voxel, voxels = channels if last else 1, depth * height * width
    return channels * voxels, 1 if last else voxels, height * width * voxel, width * voxel, voxel


class Given(Node):
    """A tensor of the program's."""

    def __init__(self, tensor: Tensor, last: bool) -> None:
        super().__init__((), tensor.shape, last, tensor.dtype)
        entry = deferred(self.shape, self.dtype, [tensor], partial(gradients.of_entry, last))
        self.value = Value((Piece(tensor, is_shared=True),), entry)


class Norm(Node):
    may_run_early = False  # it uses running statistics, which no layer before it has yet to update

    def __init__(
        self,
        input: Node,
        last: bool,
        affine: Sequence[Tensor | None],
        running: Sequence[Tensor | None],
        sets: tuple[int, bool, float],
        momentum: float | None,
    ) -> None:
        """`sets` are the groups, whether they span the batch, and eps. Without a `momentum` it uses
        the running statistics."""
        super().__init__([input], input.shape, last)
        self.affine, self.running, self.sets, self.momentum = affine, running, sets, momentum
        self.measures = momentum is not None

    @property
    def has_effects(self) -> bool:
        return self.measures and self.running[0] is not None

    def factors(self, like: Tensor, moments: Tensor = NOTHING) -> tuple[Tensor, Tensor]:
        """And the statistics."""
        given = (None, None) if self.measures else self.running
        factors, statistics = fused.norm_factors(like, *self.affine, *given, *self.sets, moments)
        if self.has_effects and self.momentum is not None:
            batch, channels, *size = self.shape
            count = size[0] * size[1] * size[2] * (batch if self.sets[1] else 1)
            track(tuple(self.running), statistics.view(2, -1, channels), count, self.momentum)
        return factors, statistics

    def _readable_input(self) -> Value:
        """A piece has one norm, before its activation."""
        value = self.inputs[0].get()
        is_known = not self.measures or all(piece.moments is not NOTHING for piece in value.pieces)
        in_parts = is_known and not torch.is_grad_enabled()
        if value.is_stored or (in_parts and not any(piece.is_mapped for piece in value.pieces)):
            return value
        return self.inputs[0].store(self.measures)

    def run(self) -> None:
        value = self._readable_input()
        if value.is_whole:
            [piece] = value.pieces
            factors, statistics = self.factors(piece.stored, piece.moments)
            pieces = [piece._replace(factors=factors)]
        else:
            moments = torch.cat([p.moments for p in value.pieces], 2) if self.measures else NOTHING
            factors, statistics = self.factors(stand_in(self.shape, self.dtype), moments)
            shares = _shares(factors, 2, value.pieces)
            pieces = [p._replace(factors=own) for p, own in zip(value.pieces, shares, strict=True)]
        end, leaks = self, None
        if isinstance(after := self.sole_user, Activate):  # so that both have one backward pass
            pieces, end, leaks = after.applied_to(pieces), after, after.leaks  # type: ignore[assignment]
        tensors, steps = as_arguments(pieces)
        pull_back = partial(gradients.of_map, (*self.sets, self.measures), steps)
        inputs = value.tracked, *self.affine, leaks
        tracked = deferred(
            self.shape, self.dtype, inputs, pull_back, statistics, self.affine[0], *tensors
        )
        end.value = Value(tuple(pieces), tracked, value.is_private)


def _shares(tensor: Tensor, axis: int, pieces: Sequence[Piece]) -> Sequence[Tensor]:
    """Of a tensor that has a value for each of their channels, or one for all."""
    if len(pieces) == 1 or tensor.numel() <= 1:
        return [tensor] * len(pieces)
    return tensor.tensor_split([*accumulate(piece.stored.shape[1] for piece in pieces[:-1])], axis)


class Activate(Node):
    def __init__(
        self, input: Node, kind: Activation, leaks: Tensor, is_learned: bool = False
    ) -> None:
        super().__init__([input], input.shape, input.last)
        self.kind, self.leaks, self.is_learned = kind, leaks, is_learned

    def applied_to(self, pieces: Sequence[Piece]) -> list[Piece]:
        # The value may be read after the program has changed the parameter.
        leaks = self.leaks.detach().clone() if self.is_learned else self.leaks
        shares = zip(pieces, _shares(leaks, 0, pieces), strict=True)
        return [piece._replace(leaks=own, activation=self.kind) for piece, own in shares]

    def run(self) -> None:
        value = self.inputs[0].get_for_later()
        is_active = any(piece.activation for piece in value.pieces)
        if is_active or (torch.is_grad_enabled() and not value.is_whole):
            value = self.inputs[0].store()
        tensors, steps = as_arguments(pieces := self.applied_to(value.pieces))
        inputs, pull_back = (
            (value.tracked, None, None, self.leaks),
            partial(gradients.of_map, None, steps),
        )
        tracked = deferred(self.shape, self.dtype, inputs, pull_back, None, None, *tensors)
        self.value = Value(tuple(pieces), tracked, value.is_private)


class Cat(Node):
    """Along the channels."""

    def run(self) -> None:
        values = [node.get_for_later() for node in self.inputs]
        pull_back = partial(gradients.of_cat, [node.shape[1] for node in self.inputs])
        tracked = deferred(self.shape, self.dtype, [value.tracked for value in values], pull_back)
        self.value = Value(tuple(piece for value in values for piece in value.pieces), tracked)


class Repeat(Node):
    """Nearest upsampling by whole factors."""

    def run(self) -> None:
        [input] = self.inputs
        value = input.get_for_later()
        if any(piece.is_repeated for piece in value.pieces):
            value = input.store()
        repeats = tuple(a // b for a, b in zip(self.shape[2:], input.shape[2:], strict=True))
        pull_back = partial(gradients.of_repeats, input.shape[2:])
        tracked = deferred(self.shape, self.dtype, [value.tracked], pull_back)
        self.value = Value(
            tuple(piece._replace(repeats=repeats) for piece in value.pieces), tracked
        )


class Call(Node):
    """Any function that takes volumes in either format. It gets those of `inputs`."""

    def __init__(
        self, inputs: Sequence[Node], shape: Sequence[int], function: Callable[..., Tensor]
    ) -> None:
        super().__init__(inputs, shape, inputs[0].last)
        self.function = function

    def run(self) -> None:
        self.value = stored(Piece(self.function(*(node.get_tensor() for node in self.inputs))))
        self.is_fresh = True


class Writer(Node):
    """A layer whose kernel writes through a seam."""

    def write(self, *target: Any) -> Tensor:
        """Runs the kernel, whose last arguments these are. Returns the moments."""
        raise NotImplementedError

    def record(self, result: Tensor, residual: Tensor | None) -> Tensor:
        return result

    def _followers(self) -> tuple[Norm | None, Activate | None, Node | None, Node]:
        """The norm, the activation and the residual that it takes on, and the node they end in.
        If it can, it leaves the first two to the readers, for whom they are free."""
        norm = activation = None
        end: Node = self
        if not torch.is_grad_enabled():
            if isinstance(after := end.sole_user, Norm) and after.may_run_early:
                norm = end = after
            if isinstance(after := end.sole_user, Activate):
                activation = end = after
        if isinstance(after := end.sole_user, Add):
            [other] = (node for node in after.inputs if node is not end)
            if other.value:
                return norm, activation, other, after
        if end.is_wanted or any(isinstance(user, Norm | Activate | Call) for user in end.users):
            return norm, activation, None, end
        return None, None, None, self

    def run(self) -> None:
        norm, activation, addend, end = self._followers()
        target = Piece(new_volume(self.shape, self.dtype, end.written_format))
        if norm:
            target = target._replace(factors=norm.factors(target.stored)[0])
        if activation:
            [target] = activation.applied_to([target])
        self.finish(end, target, addend.get() if addend else Value(()))

    def finish(self, end: Node, target: Piece, residual: Value) -> None:
        measures = end.is_measured
        moments = self.write(
            list(target[:3]), int(target.activation), *as_arguments(residual.pieces), measures
        )
        result = self.record(target.stored, residual.tracked)
        end.value = stored(Piece(result, moments=moments if measures else NOTHING))
        end.is_fresh = True


class Convolve(Writer):
    def __init__(
        self,
        input: Node,
        weight: Tensor,
        bias: Tensor | None,
        layer: Sequence[Any],
        shape: Sequence[int],
        last: bool,
    ) -> None:
        """`layer` is the stride, the padding, the dilation, the groups and `transposed`."""
        super().__init__([input], shape, last)
        self.weight, self.bias, self.layer = weight, bias, layer

    def write(self, *target: Any) -> Tensor:
        _, ends, *_, transposed = self.layer
        if transposed and needs_gradient(self.weight):
            self.inputs[0].get_stored()
        elif ends[:3] != ends[-3:]:  # stock pads a copy
            self.inputs[0].get_for_later()
        source = as_arguments(self.inputs[0].get().pieces)
        return fused.conv3d(*source, self.weight, self.bias, *self.layer, *target)

    def record(self, result: Tensor, residual: Tensor | None) -> Tensor:
        source = self.inputs[0].get()
        if not needs_gradient(*(inputs := (source.tracked, self.weight, self.bias, residual))):
            return result
        tensors, steps = as_arguments(source.pieces)
        pull_back = partial(gradients.of_convolution, self.layer, self.inputs[0].shape, steps)
        return recorded(result, inputs, pull_back, self.weight, *tensors)


class Pool(Writer):
    """Only an average over windows that tile the volume has a gradient."""

    def __init__(
        self,
        input: Node,
        kernel: Callable[..., Tensor],
        window: Sequence[Sequence[int]],
        size: Sequence[int],
    ) -> None:
        """`window` is the kernel's size, the stride and the padding."""
        super().__init__([input], (*input.shape[:2], *size), input.last)
        self.kernel, self.window = kernel, window

    def write(self, *target: Any) -> Tensor:
        return self.kernel(*as_arguments(self.inputs[0].get().pieces), *self.window, *target)

    def record(self, result: Tensor, residual: Tensor | None) -> Tensor:
        pull_back = partial(gradients.of_average, self.window[0])
        return recorded(result, [self.inputs[0].get().tracked, residual], pull_back)


class Add(Writer):
    """It runs by itself only where no convolution could take it on."""

    def write(self, *target: Any) -> Tensor:
        return fused.add(*as_arguments(self.inputs[0].get().pieces), *target)

    def record(self, result: Tensor, residual: Tensor | None) -> Tensor:
        return recorded(result, [self.inputs[0].get().tracked, residual], gradients.of_sum)

    def run(self) -> None:
        last, values = self.written_format, [node.get() for node in self.inputs]
        spare = (value.pieces[0].stored for value in values if value.is_private)
        target = next((t for t in spare if t.stride() == strides_of(self.shape, last)), None)
        self.finish(
            self,
            Piece(new_volume(self.shape, self.dtype, last) if target is None else target),
            values[1],
        )
