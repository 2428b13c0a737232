"""From stored features to a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from attncap.data.dataset import ImageId
from attncap.features.store import FeatureStore
from attncap.models.decoder import Features


def as_features(values: np.ndarray, counts: np.ndarray, saliency: np.ndarray | None) -> Features:
    """Values stay in half precision until they are on the device."""
    real = np.arange(values.shape[1]) < counts[:, None]
    return Features(
        torch.from_numpy(values),
        None if real.all() else torch.from_numpy(real),
        None if saliency is None else torch.from_numpy(saliency),
    )


@dataclass(frozen=True)
class FeatureSource:
    store: FeatureStore
    saliency: FeatureStore | None = None

    def read(self, ids: Sequence[ImageId]) -> Features:
        maps = None if self.saliency is None else self.saliency.read(ids)[0]
        return as_features(*self.store.read(ids), maps)
