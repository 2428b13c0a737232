"""From settings to the extractor that they describe."""

import torch

from attncap.config.features import FeatureSettings, GridSettings, SaliencySettings, describe
from attncap.errors import ConfigError
from attncap.features.batching import Extractor
from attncap.features.grids import GridExtractor
from attncap.features.saliency import DinoSaliency


def build_extractor(settings: FeatureSettings, device: torch.device | str = "cpu") -> Extractor:
    """A callable that turns a sequence of PIL images into a list of `ImageFeatures`."""
    device = torch.device(device)
    if settings.source in ("imported", "folder"):
        raise ConfigError(
            f"the features '{describe(settings)}' were read from files that another tool made "
            f"(source '{settings.source}'), so attncap cannot compute them for a new image"
        )
    if isinstance(settings, GridSettings):
        return GridExtractor(settings, device)
    if isinstance(settings, SaliencySettings):
        return DinoSaliency(settings, device)
    if settings.source == "detectron2":
        from attncap.features.faster_rcnn import FasterRcnnRegions

        return FasterRcnnRegions(settings, device)
    from attncap.features.regions import DetrRegions, FixedBoxes

    return (DetrRegions if settings.source == "detr" else FixedBoxes)(settings, device)
