"""What an extractor's features are made from, beside the photo."""

from attncap.config.features import FeatureSettings, Weights
from attncap.errors import InputError
from attncap.features import hub
from attncap.util.digests import States, digest, note_contents, noting


def identify(settings: FeatureSettings) -> tuple[Weights, States]:
    """Fetch the networks. Returns their weights' record, and the files that hold them."""
    with noting() as files:
        for part in settings.parts().values() or [settings]:
            type(part).implementation.fetch(part)
        for path in settings.inputs():
            note_contents(path)
    weights = Weights(
        digest=digest(*(state[-1] for state in files.values())),
        revisions=dict(filter(None, map(hub.revision_of, files))),
    )
    return weights, files


def revisions_for(settings: FeatureSettings, trained_on: Weights | None) -> dict[str, str]:
    """What to pin on the hub, so that a model reads the features that it was trained on."""
    if trained_on is None or settings.reads_files:
        return {}
    for revisions in ({}, trained_on.revisions):
        with hub.pinned(revisions):
            if identify(settings)[0].digest == trained_on.digest:
                return revisions
    raise other_weights(settings)


def other_weights(settings: FeatureSettings) -> InputError:
    return InputError(
        f"the weights of {settings.describe()} are not those that this model was trained on; "
        "put the earlier ones back, or train it again"
    )
