"""What a graph's call came down to at one size: its allocations and kernels, in a row.

Running a plan spares the noting and the choosing. It holds no weight, and nothing made from one.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from torchops._wiring.private import run_bare_kernel
from torchops._wiring.watchers import tensors_among
from torchops.graph.placeholder import QUESTIONS, Placeholder
from torchops.ops.fused import RAW_OPS, is_constant

Run = Callable[..., Any]


class _Planner(TorchFunctionMode):
    """Writes down each call on real tensors. Their order also frees each after its last use."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self.table, self.is_whole = fx.Graph(), list[Any](), True
        self._table = self.graph.placeholder("table")
        self._nodes: dict[int, tuple[weakref.ref[Tensor], fx.Node]] = {}
        for index, value in enumerate(inputs):
            self.is_whole &= id(value) not in self._nodes
            self._name(value, self.graph.placeholder(f"input_{index}"))

    def _name(self, value: Any, node: fx.Node) -> None:
        if isinstance(value, Tensor):
            self._nodes[id(value)] = weakref.ref(value), node
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self._name(item, self.graph.call_function(operator.getitem, (node, index)))

    def _from_table(self, value: Any) -> fx.Node:
        self.table.append(value)
        return self.graph.call_function(operator.getitem, (self._table, len(self.table) - 1))

    def _reference(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value if isinstance(value, int | None) else self._from_table(value)
        known, node = self._nodes.get(id(value), (lambda: None, None))
        if known() is value:
            return node
        self.is_whole &= is_constant(value)  # or it was made out of our sight
        return self._from_table(value)

    def references(self, tree: Any) -> Any:
        return fx.node.map_aggregate(tree, self._reference)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, list | tuple) and result else result
        is_question = not isinstance(first, Tensor) and function is not Tensor.__setitem__
        if is_question:  # whose answer may come from the data
            is_getter = getattr(function, "__name__", None) == "__get__"
            self.is_whole &= is_getter or function in QUESTIONS or not tensors_among(args)
        if is_question or type(result) is Placeholder:
            return result
        operands, named = self.references((args, kwargs or {}))
        if function in RAW_OPS:
            function, operands = partial(run_bare_kernel, function), (operands,)
        self._name(
            result,
            self.graph.call_method("__call__", (self._from_table(function), *operands), named),
        )
        return result


def planned(run: Run, inputs: Sequence[Any]) -> tuple[Any, Run]:
    """The results of `run`, and what does the same for other inputs of their sizes."""
    with _Planner(inputs) as planner:
        results = run(*inputs)
    planner.graph.output(planner.references(results))
    if not planner.is_whole:
        return results, run
    return results, partial(fx.GraphModule(nn.Module(), planner.graph).forward, planner.table)
