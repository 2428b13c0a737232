"""Models that were trained before models had keys, and so cannot be shown to be current."""

from dataclasses import replace
from pathlib import Path

from attncap.config.experiment import Experiment
from attncap.config.feature_sets import frozen_stages
from attncap.config.features import FeatureSettings
from attncap.config.variants import Trained
from attncap.models.file import Member, ModelFile, read_record
from attncap.models.store import earlier_folder
from attncap.util.digests import digest


def earlier_models(experiment: Experiment) -> dict[str, Path]:
    """By run, as in soft.seed1. They must have been put in the store by `secure`."""
    return {path.stem: path for path in _place(experiment).glob("*.safetensors")}


def warning(experiment: Experiment, models: dict[str, Path]) -> str:
    """Empty unless a job would replace one of them."""
    trained = experiment.config.work_dir / experiment.name / "training"
    used = {
        f"{name}.seed{seed}"
        for variant, seed in experiment.runs
        for member in experiment.members(variant)
        for name in _ancestry(experiment, member)
    }
    runs = sorted(run for run in used & models.keys() if not _has_key(trained, run))
    if not runs:
        return ""
    return (
        f"{', '.join(runs)}: made by an earlier release, which did not record from what, so each "
        f"is trained again. The earlier models stay in {_place(experiment)}. To use them as they "
        "are, give --keep-models (keep_models: true in a config)."
    )


def keeping(experiment: Experiment, models: dict[str, Path]) -> Experiment:
    """The experiment with the sizes and features of those models, whatever the presets say now."""
    paths = {run.rpartition(".seed")[0]: path for run, path in models.items()}
    features, variants = dict(experiment.features), dict(experiment.variants)

    def named(settings: FeatureSettings) -> str:
        same = (name for name, own in features.items() if own == settings)
        name = next(same, f"kept_{settings.kind}_{digest(settings.model_dump_json())[:6]}")
        features[name] = settings
        return name

    for name, variant in experiment.variants.items():
        if not isinstance(variant, Trained):
            continue
        if path := next((paths[own] for own in _ancestry(experiment, name) if own in paths), None):
            member: Member = ModelFile.load(path).header.members[0]
            tunings = (
                experiment.trained(n).recipe.fine_tuning for n in _ancestry(experiment, name)
            )
            tuning = next(filter(None, tunings), None)
            variants[name] = replace(
                variant,
                recipe=variant.recipe.model_copy(update={"model": member.model}),
                features=named(
                    frozen_stages(member.features, tuning) if tuning else member.features
                ),
                saliency=named(member.saliency) if member.saliency else None,
            )
    return replace(experiment, features=features, variants=variants)


def _place(experiment: Experiment) -> Path:
    return earlier_folder(experiment.config.work_dir / "store", experiment.name)


def _has_key(folder: Path, run: str) -> bool:
    path = folder / f"{run}.safetensors"
    return path.exists() and "key" in (read_record(path) or {})


def _ancestry(experiment: Experiment, name: str) -> list[str]:
    parent = experiment.trained(name).parent
    return [name, *(_ancestry(experiment, parent) if parent else [])]
