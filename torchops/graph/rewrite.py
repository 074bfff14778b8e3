"""The pass over Dynamo's graph: each call that has a tensor goes through a `Network`."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from torchops._native import ops
from torchops._wiring.private import is_plain_fake
from torchops.graph.layers import LAYERS, norm_output
from torchops.graph.network import Network, obstacle
from torchops.graph.plan import Run, planned

_KNOWN_MODULES = (
    "torch.nn.functional",
    "torch._C",
    "torch.functional",
    "_operator",
    "builtins",
    "math",
)
_MOST_PLANS = 64


def _is_number(node: fx.Node) -> bool:
    return isinstance(
        node.meta.get("example_value"),
        int | float | torch.Size | torch.SymInt | torch.SymFloat | torch.SymBool,
    )


def _tidy(graph: fx.Graph) -> None:
    """After swapped layers, which ask stock's convolution for its format and drop a norm's second
    result."""
    for node in reversed(graph.nodes):
        if not node.users and node.target in (
            torch.convolution,
            "detach",
            operator.getitem,
            getattr,
        ):
            graph.erase_node(node)
        elif node.target is ops.volume_norm.default and all(
            user.args[1:] == (0,) for user in node.users
        ):
            node.target = norm_output
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.erase_node(user)


def _method(name: str) -> Callable[..., Any]:
    """A subclass may have its own."""
    return lambda owner, *args, **kwargs: getattr(owner, name)(*args, **kwargs)


def _function_of(node: fx.Node, module: fx.GraphModule) -> Callable[..., Any]:
    target: Any = node.target
    if node.op == "call_method":
        owner: Any = node.args[0]
        return (
            getattr(Tensor, target)
            if is_plain_fake(owner.meta.get("example_value"))
            else _method(target)
        )
    return module.get_submodule(target) if node.op == "call_module" else target


def _through_a_network(module: fx.GraphModule) -> Run:
    graph, functions = fx.Graph(), list[Callable[..., Any]]()
    network, table = graph.placeholder("_network"), graph.placeholder("_functions")
    copies: dict[fx.Node, fx.Node] = {}
    for node in module.graph.nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
        if node.op == "output":
            graph.output(graph.call_method("as_stock", (network, args[0])))
        elif node.op in ("placeholder", "get_attr") or (
            _is_number(node) and all(map(_is_number, node.all_input_nodes))
        ):
            copies[node] = graph.node_copy(node, copies.__getitem__)
        else:
            function = graph.call_function(operator.getitem, (table, len(functions)))
            functions.append(_function_of(node, module))
            copies[node] = graph.call_method("call", (network, function, *args), kwargs)
    run = fx.GraphModule(module, graph).forward
    return lambda *args: run(Network(is_closed=True), functions, *args)


def _has_fixed_steps(node: fx.Node) -> bool:
    """Whether it does the same on any data of one size, and only through PyTorch's functions."""
    value = node.meta.get("example_value")
    if node.op == "output" or node.op == "placeholder":
        return node.op == "output" or _is_number(node) or is_plain_fake(value)
    home = getattr(node.target, "__module__", None) or ""
    is_known = (
        node.op == "call_method"
        or node.target in LAYERS
        or home == "torch"
        or home.startswith(_KNOWN_MODULES)
    )
    return is_known and value is not None and not node.meta.get("unbacked_bindings")


def _is_of_any_size(node: fx.Node) -> bool:
    value = node.meta["example_value"]
    return _is_number(node) or any(type(n) is not int for n in (*value.shape, *value.stride()))


def fused(module: fx.GraphModule) -> Run:
    """Takes the graph's arguments. Without gradients, it is planned once for each size."""
    _tidy(module.graph)
    run = _through_a_network(module)
    if not all(map(_has_fixed_steps, module.graph.nodes)):
        return run
    inputs = module.graph.find_nodes(op="placeholder")
    varying = [index for index, node in enumerate(inputs) if _is_of_any_size(node)]
    plans: dict[Any, Run] = {}

    def by_plan(*args: Any) -> Any:
        if torch.is_grad_enabled() or obstacle():
            return run(*args)
        key = tuple(
            (a.shape, a.stride()) if isinstance(a := args[i], Tensor) else a for i in varying
        )
        if plan := plans.get(key):
            return plan(*args)
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        results, plans[key] = planned(run, args)
        return results

    return by_plan
