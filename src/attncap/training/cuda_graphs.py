"""Capturing a function as a CUDA graph."""

import warnings
from collections.abc import Callable

import torch

from attncap.models.ops import Tensors

Work = Callable[[], Tensors]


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
