"""Times the pretrained networks on a CPU: fused, plain, and in OpenVINO if that is installed."""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import torch
from timing import alternate, hardware
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from attncap.config.features import FeatureSettings, GridSettings, RegionSettings, SaliencySettings
from attncap.features import onednn
from attncap.features.extractor import Extractor, build_extractor
from attncap.features.network import Network
from attncap.util import runtime

CPU = torch.device("cpu")
THREADS = len(os.sched_getaffinity(0))
ROUNDS = 9
NETWORKS = {
    "siglip2": GridSettings(source="transformers", network="google/siglip2-base-patch16-224"),
    "resnet50": GridSettings(),
    "detr": RegionSettings(backbone=GridSettings()).parts()["boxes"],
    "saliency": SaliencySettings(),
}
IN_OPENVINO = ("siglip2", "resnet50")
AVX2_ONLY = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
Work = Callable[[], object]


def plain(settings: FeatureSettings, **changes: str) -> Extractor:
    with mock.patch.object(onednn, "can_run", return_value=False):
        return build_extractor(settings.model_copy(update=changes))


def pixels(network: Network, images: int) -> Tensor:
    side = network.inputs.side
    return torch.randn(images, side, side, 3).permute(0, 3, 1, 2)


def on_each_thread(work: Work, calls: int) -> Work:
    pool = ThreadPoolExecutor(THREADS, initializer=torch.set_num_threads, initargs=(1,))
    return lambda: list(pool.map(lambda _: work(), range(calls)))


def in_pytorch(extractor: Extractor, images: int) -> Work:
    (network,) = extractor.networks
    batch = pixels(network, extractor.batch_size)

    def forward() -> None:
        with torch.inference_mode(), runtime.autocast(CPU, network.dtype):
            network.forward(batch)

    return on_each_thread(forward, images // extractor.batch_size)


def in_openvino(network: Network, dtype: torch.dtype, images: int) -> dict[str, Work]:
    """With a stream for each core, at two sizes of batch."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so that it sends nothing
    import openvino

    class Whole(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = network.model

        def forward(self, batch: Tensor) -> Tensor:
            return network.forward(batch)

    def compiled(size: int) -> Work:
        batch = pixels(network, size).contiguous()
        model = openvino.convert_model(Whole().eval(), example_input=batch, input=list(batch.shape))
        options = {
            "NUM_STREAMS": THREADS,
            "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
        }
        queue = openvino.AsyncInferQueue(openvino.compile_model(model, "CPU", options), THREADS)

        def run() -> None:
            for _ in range(images // size):
                queue.start_async(batch.numpy())
            queue.wait_all()

        return run

    return {f"openvino_batch{size}": compiled(size) for size in (1, 4)}


def product(dtype: torch.dtype) -> tuple[Work, int]:
    """A large matrix product on each core, and the operations of them all."""
    rows, size = 2048, 1024
    layer = nn.Sequential(nn.Linear(size, size, dtype=dtype)).requires_grad_(False)
    onednn.fuse(layer)
    x, calls = torch.randn(rows, size, dtype=dtype), 4 * THREADS
    return on_each_thread(lambda: layer(x), calls), calls * 2 * rows * size**2


def flops_of(network: Network) -> int:
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network.forward(pixels(network, 1))
    return counter.get_total_flops()


def time_network(name: str) -> dict[str, Any]:
    settings = NETWORKS[name]
    ours, (exact,) = build_extractor(settings), plain(settings, precision="fp32").networks
    dtype, flops = ours.networks[0].dtype, flops_of(exact)
    images = 4 * THREADS * (3 if flops < 1e10 and dtype == torch.bfloat16 else 1)
    sides = {"fused": in_pytorch(ours, images), "plain": in_pytorch(plain(settings), images)}
    if name in IN_OPENVINO and importlib.util.find_spec("openvino"):
        sides |= in_openvino(exact, dtype, images)
    multiply, operations = product(dtype)
    rounds = ROUNDS if dtype == torch.bfloat16 else ROUNDS // 3
    times = alternate(sides | {"product": multiply}, CPU, rounds)
    peak = operations / times.pop("product")["median_s"]
    return {
        "precision": str(dtype).removeprefix("torch."),
        "gflop": flops / 1e9,
        "peak_gflops": peak / 1e9,
    } | {
        side: {
            "images_per_second": images / seconds["median_s"],
            "slowest": images / seconds["max_s"],
            "fastest": images / seconds["min_s"],
            "fraction_of_peak": flops * images / seconds["median_s"] / peak,
        }
        for side, seconds in times.items()
    }


def measure() -> dict[str, Any]:
    """In processes of their own, since the instruction set is chosen on import."""
    limits = {"native": {}} | ({"avx2": AVX2_ONLY} if runtime.avx512_flags() else {})
    return {
        name: json.loads(subprocess.check_output([sys.executable, __file__], env=os.environ | env))
        for name, env in limits.items()
    }


if __name__ == "__main__":
    runtime.keep_freed_memory()
    machine = hardware(CPU)
    if importlib.util.find_spec("openvino"):
        machine["openvino"] = importlib.metadata.version("openvino")
    print(json.dumps({"hardware": machine} | {name: time_network(name) for name in NETWORKS}))
