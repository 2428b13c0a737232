"""The training step on padded batches, captured once for each size and then replayed.

A step is a thousand small kernels, and launching them one by one takes longer than running them.
"""

import logging
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from attncap.config.training import TrainingSettings
from attncap.data.vocabulary import PAD
from attncap.errors import TrainingError
from attncap.models.decoder import Features
from attncap.models.ops import Tensors
from attncap.training.batches import Batch, Captions
from attncap.training.objectives import Objective, SelfCritical
from attncap.training.step import Updater
from attncap.util.runtime import autocast, tensor_float32

LENGTH_STEP = 4
# GPU reductions are not deterministic, and Adam scales even a rounding error up to a full step.
TOLERANCE = 0.1

Work = Callable[[], Tensors]

log = logging.getLogger(__name__)


class CudaGraphs:
    """Graphs share their memory, so a replay's outputs hold only until the next replay."""

    def __init__(self, device: torch.device) -> None:
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.generator = torch.cuda.default_generators[self.stream.device_index]

    def warm_up(self, work: Work) -> Tensors:
        """Run it eagerly. A host synchronisation fails here, not halfway through a capture."""
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.synchronize()
        try:
            with warnings.catch_warnings(action="ignore"):  # PyTorch calls the mode a prototype
                torch.cuda.set_sync_debug_mode("error")
            with torch.cuda.stream(self.stream):
                return work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            torch.cuda.synchronize()

    def capture(self, work: Work) -> Work:
        graph, rng_state = torch.cuda.CUDAGraph(), self.generator.clone_state()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(self.stream):
                # The loader's thread goes on pinning memory meanwhile.
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
                try:
                    outputs = work()
                finally:
                    graph.capture_end()
        except Exception:
            self.generator.graphsafe_set_state(
                rng_state
            )  # a failed capture leaves it in capture mode
            raise

        def replay() -> Tensors:
            graph.replay()
            return outputs

        return replay


class _CaptureError(Exception):
    """A graph cannot replace the eager step. The weights and the optimiser are untouched."""


class StaticUpdater(Updater):
    objective: Objective

    def __init__(
        self,
        objective: Objective,
        settings: TrainingSettings,
        device: torch.device,
        required: bool = False,
        graphs: Any = None,
    ) -> None:
        super().__init__(objective, settings, device)
        self.graphs, self.required = graphs or CudaGraphs(device), required
        self.rate = torch.zeros((), device=device)
        self.buffers: dict[Hashable, Tensor] = {}
        self.replays: dict[Hashable, Work] = {}
        self.updates, self.fell_back = 0, False

    def record(self) -> dict[str, str]:
        step = "cuda_graph"
        if self.fell_back:
            step = "cuda_graph, then eager" if self.updates else "eager"
        return super().record() | {"step": step}

    def __call__(self, batch: Batch, rate: float) -> Tensors:
        if not self.fell_back:
            try:
                self.set_rate(rate)
                return self._static_step(batch)
            except _CaptureError as error:
                if self.required:
                    raise TrainingError(f"compute.cuda_graphs is always, but {error}") from error
                # As text: a kept traceback would keep autograd's nodes on the capture's stream.
                log.warning("Training without CUDA graphs, since %s", str(error))
                self.fell_back, self.replays, self.buffers = True, {}, {}
        return super().__call__(batch, rate)

    def _static_step(self, batch: Batch) -> Tensors:
        images, given = self.settings.batch_images, len(batch.images)
        # The last batch is filled with copies of an image, which have no captions.
        filled = batch.features.map(lambda tensor: _extended(tensor, images, tensor[:1]))
        features = Features(**self._in_buffers(filled.tensors()))
        sizes = tuple((name, tensor.shape) for name, tensor in features.tensors().items())

        def draw() -> Tensor:
            drawn = self._run(("draw", sizes), lambda: self._draw(features))["drawn"]
            return drawn[: given * self.settings.samples].cpu()

        inputs = self.objective.host_inputs(batch, draw)
        longest = int((inputs["targets"] != PAD).sum(1).max())
        targets = inputs["targets"][:, :longest]
        inputs["targets"] = torch.nn.functional.pad(targets, (0, -longest % LENGTH_STEP), value=PAD)
        rows = len(targets) // given * images
        inputs = {name: _extended(tensor, rows, tensor[:1] * 0) for name, tensor in inputs.items()}
        inputs = self._in_buffers(inputs)

        def forward() -> Tensors:
            return self.objective.padded(
                features, Captions.padded(inputs["targets"], images), inputs
            )

        def step() -> Tensors:
            losses = self.differentiate(forward)
            self.update()
            return losses

        if not self.updates:
            self._check_padding(batch, targets, forward)
        losses = self._run(("step", sizes, inputs["targets"].shape), step)
        self.updates += 1
        return dict(zip(losses, torch.stack(list(losses.values())), strict=True))

    def _draw(self, features: Features) -> Tensors:
        assert isinstance(self.objective, SelfCritical)
        with autocast(self.device, self.dtype), tensor_float32(self.tf32):
            return {"drawn": self.objective.draw(features, static=True)}

    def _in_buffers(self, tensors: Tensors) -> Tensors:
        """A graph reads its inputs from the addresses that they had at capture."""
        for name, tensor in tensors.items():
            if (name, tensor.shape) not in self.buffers:
                self.buffers[name, tensor.shape] = torch.empty_like(tensor, device=self.device)
        return {
            name: self.buffers[name, tensor.shape].copy_(tensor, non_blocking=True)
            for name, tensor in tensors.items()
        }

    @torch.no_grad()
    def _check_padding(self, batch: Batch, targets: Tensor, forward: Work) -> None:
        """A plugin's loss may include the padding. Dropout is off, as it depends on shapes."""
        objective, moved = self.objective.eval(), batch.to(self.device)
        try:
            if isinstance(objective, SelfCritical):
                packed = objective.loss(moved, targets)
            else:
                packed = objective(moved)
            torch.testing.assert_close(forward()["loss"], packed["loss"], rtol=1e-3, atol=1e-4)
        except Exception as error:
            raise _CaptureError(f"padding a batch changes its loss ({_brief(error)})") from error
        finally:
            self.objective.train()

    def _run(self, key: Hashable, work: Work) -> Tensors:
        if key in self.replays:
            return self.replays[key]()
        start, restore = self._weights(), self._snapshot()
        try:
            expected = {name: value.clone() for name, value in self.graphs.warm_up(work).items()}
            expected["update"] = self._weights() - start
            self.optimiser.zero_grad()
            replay = self.graphs.capture(work)
            restore()
            outputs = replay()
            for name, found in (outputs | {"update": self._weights() - start}).items():
                if not _close(found, expected[name]):
                    raise ValueError(f"a replay and an eager step differ in their {name}")
        except Exception as error:  # a driver, or the user's family, may raise anything
            restore()
            scale, enabled = self.scaler.state_dict(), self.scaler.is_enabled()
            self.scaler = torch.amp.GradScaler(self.device.type, enabled=enabled)  # it was mid-step
            self.scaler.load_state_dict(scale)
            raise _CaptureError(f"the step cannot be captured ({_brief(error)})") from error
        self.replays[key] = replay
        return outputs

    def _weights(self) -> Tensor:
        return torch.cat(
            [parameter.detach().flatten() for parameter in self.objective.parameters()]
        )

    def _state(self) -> list[Tensor]:
        moments = (value for state in self.optimiser.state.values() for value in state.values())
        scale = (value for value in vars(self.scaler).values() if isinstance(value, Tensor))
        return [*self.objective.parameters(), *self.objective.buffers(), *moments, *scale]

    def _snapshot(self) -> Callable[[], None]:
        """Restores in place, since graphs hold addresses. Moments that are new begin at zero."""
        self.scaler.scale(
            torch.zeros((), device=self.device)
        )  # the scaler creates its state lazily
        saved = {tensor: tensor.detach().clone() for tensor in self._state()}
        random = self.graphs.generator.get_state()

        @torch.no_grad()
        def restore() -> None:
            self.graphs.generator.set_state(random)
            for tensor in self._state():
                tensor.copy_(saved[tensor]) if tensor in saved else tensor.zero_()

        return restore


def _extended(tensor: Tensor, rows: int, filler: Tensor) -> Tensor:
    missing = rows - len(tensor)
    return torch.cat([tensor, filler.expand(missing, *tensor.shape[1:])]) if missing else tensor


def _close(found: Tensor, expected: Tensor) -> bool:
    if not found.is_floating_point():  # rounding can tip a drawn word, and so the rest of a caption
        return bool((found != expected).any(1).float().mean() <= TOLERANCE)
    share = TOLERANCE if found.ndim else TOLERANCE / 10
    return bool((found - expected).norm() <= share * expected.norm() + 1e-4 * (found.ndim == 0))


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__
