"""Features that stay on the GPU, so that a step reads nothing from the host."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from attncap.data.dataset import ImageId
from attncap.models.decoder import Features
from attncap.models.inputs import FeatureSource

IMAGES_AT_ONCE = 512
# The rest of a job's GPU memory is for the model, its optimiser and its graphs.
SHARE_OF_MEMORY = 0.4


def fits(source: FeatureSource, ids: Sequence[ImageId], free_bytes: float) -> bool:
    one = sum(tensor.nbytes for tensor in source.read(ids[:1]).tensors().values())
    return one * len(ids) < SHARE_OF_MEMORY * free_bytes


class ResidentSource:
    def __init__(self, source: FeatureSource, ids: Sequence[ImageId], device: torch.device) -> None:
        self.rows, self.device = {image: row for row, image in enumerate(ids)}, device
        first = source.read(ids[:1])
        mask = torch.ones(len(ids), first.values.shape[1], dtype=torch.bool, device=device)
        empty = first.map(lambda one: one.new_empty(len(ids), *one.shape[1:], device=device))
        self.features = replace(empty, mask=mask)
        for start in range(0, len(ids), IMAGES_AT_ONCE):
            for name, values in source.read(ids[start : start + IMAGES_AT_ONCE]).tensors().items():
                getattr(self.features, name)[start : start + IMAGES_AT_ONCE] = values
        if mask.all():
            self.features = replace(empty, mask=None)

    def read(self, ids: Sequence[ImageId]) -> Features:
        rows = torch.tensor([self.rows[image] for image in ids]).to(self.device, non_blocking=True)
        return self.features.map(lambda table: table.index_select(0, rows))
