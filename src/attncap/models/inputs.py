"""From features, stored or just extracted, to a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from attncap.config.features import FeatureSettings
from attncap.data.dataset import ImageId
from attncap.errors import InputError
from attncap.features import hub
from attncap.features.extractor import Extractor, build_extractor, derive
from attncap.features.provenance import other_weights, revisions_for
from attncap.features.store import FeatureStore, MemoryStore
from attncap.models.decoder import Features
from attncap.models.file import Member

Store = FeatureStore | MemoryStore


@dataclass(frozen=True)
class FeatureSource:
    store: Store
    saliency: Store | None = None
    with_boxes: bool = False

    @classmethod
    def of(cls, member: Member, stores: Sequence[Store]) -> "FeatureSource":
        def find(wanted: FeatureSettings) -> Store:
            for store in stores:
                if store.settings == wanted:
                    found, trained_on = store.weights, member.weights.get(wanted.kind)
                    if found and trained_on and found.digest != trained_on.digest:
                        raise other_weights(wanted.describe())
                    return store
            raise InputError(f"the model reads {wanted.describe()}, and none were given")

        maps = find(member.saliency) if member.saliency else None
        return cls(find(member.features), maps, member.model.needs_boxes)

    def read(self, ids: Sequence[ImageId]) -> Features:
        """Values stay in half precision until they are on the device."""
        values, counts = self.store.read(ids)
        real = np.arange(values.shape[1]) < counts[:, None]
        maps = None if self.saliency is None else self.saliency.read(ids)[0]
        boxes = np.stack([self.store.get(i).box_shares for i in ids]) if self.with_boxes else None
        optional = (None if real.all() else real, maps, boxes)
        return Features(
            torch.from_numpy(values), *(v if v is None else torch.from_numpy(v) for v in optional)
        )


class Extractors:
    """Every feature set that these models read, with the weights that they were trained on."""

    def __init__(self, members: Sequence[Member], device: torch.device) -> None:
        self.sets = {s.model_dump_json(): s for member in members for s in member.feature_sets}
        self.networks: dict[str, Extractor] = {}
        for member in members:
            for settings in member.feature_sets:
                with hub.pinned(revisions_for(settings, member.weights.get(settings.kind))):
                    for part in settings.parts().values() or [settings]:
                        if (key := part.model_dump_json()) not in self.networks:
                            self.networks[key] = build_extractor(part, device)

    def __call__(self, images: Sequence[Image.Image]) -> list[MemoryStore]:
        found = {key: extract(images) for key, extract in self.networks.items()}
        for key, settings in self.sets.items():
            if parts := [found[part.model_dump_json()] for part in settings.parts().values()]:
                found[key] = list(derive(settings, *parts))
        return [MemoryStore(settings, found[key]) for key, settings in self.sets.items()]
