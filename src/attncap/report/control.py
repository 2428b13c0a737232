"""Warning of a model that scores no better on its own images than on others."""

from attncap.report.study import VERDICT_METRIC, Study


def control_warning(study: Study) -> list[str]:
    """At most one warning, for the variants whose CIDEr is not clearly above their Shuffled."""
    suspects = [
        study.settings.shown(name)
        for name, variant in study.variants.items()
        if (interval := study.intervals[name].get(VERDICT_METRIC))
        and (shuffled := variant.score("CIDEr_shuffled")) is not None
        and interval.low <= shuffled
    ]
    if not suspects:
        return []
    return [
        f"{', '.join(suspects)} cannot be told from the shuffled control on these {study.images:,} "
        "images, and may ignore the picture. Try fine-tuning a trained model (attncap run --from "
        "ready), a stronger network (--backbone google/siglip-base-patch16-224) or more photos. "
        "attncap inspect shows how captions were matched to photos."
    ]
