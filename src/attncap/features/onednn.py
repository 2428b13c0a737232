"""A frozen network's layers as oneDNN's fused kernels, on x86 processors.

Each weight is packed once, and the activation or residual sum after a layer runs inside it.
Nothing is compiled, so a network is ready at once and needs no C++ compiler.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from attncap.util import runtime

_ops: Any = torch.ops.mkldnn


def can_run(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cpu" or not runtime.has_onednn():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and runtime.has_bfloat16(device))


class Convolution(nn.Module):
    """activation(conv(x) + residual), which overwrites the residual."""

    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias  # some networks read these
        self.geometry: tuple[Any, ...] = ((0, 0), (1, 1), (1, 1), 1)
        if isinstance(layer, nn.Conv2d):
            padding = (0, 0) if layer.padding == "valid" else layer.padding
            self.geometry = (padding, layer.stride, layer.dilation, layer.groups)
        self.activation, self.algorithm = "none", ""
        self.packed: dict[torch.Size, Tensor] = {}  # the best layout depends on the input's shape

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x.to(self.weight.dtype).contiguous(memory_format=torch.channels_last)
        if x.shape not in self.packed:
            weight = self.weight if self.weight.ndim == 4 else self.weight[:, :, None, None]
            self.packed[x.shape] = _ops._reorder_convolution_weight(weight, *self.geometry, x.shape)
        layer = (self.packed[x.shape], self.bias, *self.geometry)
        if residual is None:
            return _ops._convolution_pointwise(x, *layer, self.activation, [], self.algorithm)
        activation = None if self.activation == "none" else self.activation
        residual = residual.to(x.dtype).contiguous(memory_format=torch.channels_last)
        return _ops._convolution_pointwise_.binary(
            residual, x, *layer, "add", None, activation, [], self.algorithm
        )


class Linear(Convolution):
    """As a 1 x 1 convolution, which oneDNN runs faster than its own linear layer."""

    def forward(self, x: Tensor, residual: None = None) -> Tensor:  # type: ignore[override]
        row = x.to(self.weight.dtype).reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
        return super().forward(row).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def fuse(model: nn.Module) -> None:
    """Change a model in place. Whatever is not recognised runs as it did."""
    for name, child in model.named_children():
        if type(child) is nn.Linear:
            # In fp32, MKL's matmul is faster wherever it uses the CPU's widest vectors.
            if child.weight.dtype != torch.float32 or runtime.mkl_wastes_avx512():
                setattr(model, name, Linear(child))
        elif type(child) is nn.Conv2d:
            if child.padding_mode == "zeros" and child.padding != "same":
                setattr(model, name, Convolution(child))
        else:
            fuse(child)
            if is_resnet_block(child) or type(child).__name__.lower().endswith("mlp"):
                _fuse_graph(child)
    if is_resnet(model) and type(model.conv1) is Convolution:
        layers = type(model.bn1), type(model.act1)
        if layers == (nn.Identity, nn.ReLU):
            model.conv1.activation, model.act1 = "relu", nn.Identity()


def is_resnet(module: nn.Module) -> bool:
    """Whether it holds the stem and the stages of one of timm's."""
    first_stage = getattr(module, "layer1", None)
    return isinstance(first_stage, nn.Sequential) and is_resnet_block(first_stage[0])


def is_resnet_block(module: nn.Module) -> bool:
    """One of timm's, which DETR has too. Nothing reads such a block's input after it."""
    kind = type(module)
    return kind.__module__ == "timm.models.resnet" and kind.__name__.endswith(("Block", "neck"))


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        """Activations are traced through, so that every library's become the same functions."""
        return next(m.parameters(recurse=False), None) is not None


def _fuse_graph(block: nn.Module) -> None:
    try:
        graph = _Tracer().trace(block)
    except (fx.proxy.TraceError, TypeError, RuntimeError):  # its code depends on its input
        return
    calls = [node for node in graph.nodes if node.op == "call_module"]
    if len({node.target for node in calls}) < len(calls):  # a layer is used twice
        return
    for node in reversed(calls):
        if not isinstance(layer := block.get_submodule(node.target), Convolution):
            continue
        if is_resnet_block(block) and (add := _only_use(node, operator.add)):
            add.prepend(node)
            node.args = (*node.args, *(term for term in add.args if term is not node))
            _absorb(node, add)
        if relu := _only_use(node, functional.relu):
            layer.activation = "relu"
            _absorb(node, relu)
        elif len(node.args) == 1 and (gelu := _only_use(node, functional.gelu)):
            layer.activation, layer.algorithm = "gelu", str(gelu.kwargs.get("approximate", "none"))
            _absorb(node, gelu)
    block.forward = fx.GraphModule(block, graph).forward  # type: ignore[method-assign]


def _only_use(node: fx.Node, function: Any) -> fx.Node | None:
    users = list(node.users)
    return users[0] if len(users) == 1 and users[0].target is function else None


def _absorb(node: fx.Node, user: fx.Node) -> None:
    user.replace_all_uses_with(node)
    node.graph.erase_node(user)
