"""The two layouts of a batch's tokens, and the loop over their steps.

B images have K captions each, of up to T tokens. P tokens lie in one row, step by step.

- Packed, only real tokens are there, longest caption first, so the captions still running at any
  step are the first n of the step before. All index arithmetic happens on the host.
- Padded, every caption runs every step and sums are masked. That wastes work, but every batch of
  one size runs the very same operations, as a CUDA graph needs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Groups:
    """n items that belong to `count` groups, such as tokens to their images."""

    count: int
    width: int
    # Each item's place in a [count, width] table; None if the items fill it in order.
    index: Tensor | None = None
    real: Tensor | None = None  # [n]: false for padding; None if there is none

    @property
    def owners(self) -> Tensor:
        """[n]: each item's group."""
        index = torch.arange(self.count * self.width) if self.index is None else self.index
        return index // self.width

    def pad(self, items: Tensor) -> Tensor:
        """[n, ...] -> [count, width, ...], with zeros where there is no item."""
        if self.index is not None:
            table = items.new_zeros(self.count * self.width, *items.shape[1:])
            items = table.index_copy_(0, self.index, items)
        return items.unflatten(0, (self.count, self.width))

    def unpad(self, table: Tensor) -> Tensor:
        """[count, width, ...] -> [n, ...]."""
        items = table.flatten(0, 1)
        return items if self.index is None else items.index_select(0, self.index)

    def broadcast(self, per_group: Tensor) -> Tensor:
        """[count, ...] -> [n, ...]: each item gets its group's value."""
        if self.index is None:
            return self.unpad(per_group.unsqueeze(1).expand(-1, self.width, *per_group.shape[1:]))
        return per_group.index_select(0, self.owners)

    def total(self, items: Tensor) -> Tensor:
        """[n, ...] -> [count, ...], without the padding."""
        if self.real is not None:
            items = items.masked_fill(~self.real.view(-1, *[1] * (items.ndim - 1)), 0)
        return self.pad(items).sum(1)

    def map(self, move: Callable[[Tensor], Tensor]) -> "Groups":
        index, real = (
            tensor if tensor is None else move(tensor) for tensor in (self.index, self.real)
        )
        return replace(self, index=index, real=real)


@dataclass(frozen=True)
class Tokens:
    ids: Tensor  # [P]
    running: tuple[int, ...]  # captions still running at each step
    by_image: Groups
    by_caption: Groups  # in time order
    rows: Tensor | None = None  # [P]: each token's caption; None for a single step of them all

    @classmethod
    def pack(cls, padded: Tensor, images: int, lengths: Tensor | None = None) -> "Tokens":
        """From [B*K, T] ids on the host. A length of 0 marks a caption that an image lacks."""
        captions = len(padded)
        sizes = np.full(captions, padded.shape[1]) if lengths is None else lengths.numpy()
        order = np.argsort(-sizes, kind="stable")
        steps = int(sizes.max())
        times, ranks = np.nonzero(np.arange(steps)[:, None] < sizes[order])
        rows = order[ranks]

        per_image = sizes.reshape(images, -1)
        width = int(per_image.sum(1).max())
        starts = np.cumsum(per_image, 1) - per_image + width * np.arange(images)[:, None]
        return cls(
            ids=torch.from_numpy(padded.numpy()[rows, times]),
            running=tuple(np.bincount(times).tolist()),
            by_image=Groups(images, width, torch.from_numpy(starts.ravel()[rows] + times)),
            by_caption=Groups(captions, steps, torch.from_numpy(rows * steps + times)),
            rows=torch.from_numpy(rows),
        )

    @classmethod
    def padded(cls, ids: Tensor, images: int, real: Tensor) -> "Tokens":
        """From [B*K, T] ids on any device, of which `real` marks those that are not padding."""
        captions, steps = ids.shape
        index = torch.arange(ids.numel(), device=ids.device).view_as(ids).T.flatten()
        real = real.T.flatten()
        by_image = Groups(images, ids.numel() // images, index, real)
        by_caption = Groups(captions, steps, index, real)
        return cls(ids.T.flatten(), (captions,) * steps, by_image, by_caption, index // steps)

    @classmethod
    def step(cls, ids: Tensor, images: int) -> "Tokens":
        """One token for each of B*K captions, on any device."""
        captions = len(ids)
        return cls(ids, (captions,), Groups(images, captions // images), Groups(captions, 1))

    @property
    def k(self) -> int:
        return self.by_caption.count // self.by_image.count

    def map(self, move: Callable[[Tensor], Tensor]) -> "Tokens":
        rows = None if self.rows is None else move(self.rows)
        groups = self.by_image.map(move), self.by_caption.map(move)
        return Tokens(move(self.ids), self.running, *groups, rows)

    def with_previous(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's predecessor's value (zero at the first step), and whether it has one."""
        steps = values.split(list(self.running))
        earlier = [step[:n] for step, n in zip(steps, self.running[1:], strict=False)]
        has_previous = torch.arange(len(values), device=values.device) >= self.running[0]
        return torch.cat([torch.zeros_like(steps[0]), *earlier]), has_previous


Step = Callable[[Tensors, Tensors, Groups], tuple[Tensors, Tensors]]


def scan(step: Step, tokens: Tokens, inputs: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
    """Run `step(inputs, state, images) -> (outputs, state)` through time.

    Inputs and outputs are [P, ...] and the state is [B*K, ...]. A step sees only the n captions
    that are still running, and `images` says whose they are.
    """
    images = tokens.by_image.count
    if tokens.rows is None:
        return step(inputs, state, tokens.by_image)

    by_step = {name: value.split(list(tokens.running)) for name, value in inputs.items()}
    outputs: list[Tensors] = []
    if tokens.by_caption.real is not None:
        for t in range(len(tokens.running)):
            now = {name: parts[t] for name, parts in by_step.items()}
            output, state = step(now, state, Groups(images, tokens.k))
            outputs.append(output)
        return _concatenate(outputs), state

    order = tokens.rows[: tokens.running[0]]
    current = {name: value.index_select(0, order) for name, value in state.items()}
    ended: list[Tensors] = []
    for t, (n, later) in enumerate(zip(tokens.running, (*tokens.running[1:], 0), strict=True)):
        now = {name: parts[t] for name, parts in by_step.items()}
        output, current = step(now, current, Groups(images, tokens.k, order[:n]))
        outputs.append(output)
        if later < n:
            ended.insert(0, {name: value[later:] for name, value in current.items()})
            current = {name: value[:later] for name, value in current.items()}

    last = _concatenate(ended)
    return _concatenate(outputs), {
        name: state[name].to(value.dtype).index_copy(0, order, value)
        for name, value in last.items()
    }


def _concatenate(parts: list[Tensors]) -> Tensors:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
