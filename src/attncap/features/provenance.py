"""What an extractor's features are made from, beside the photo."""

from collections.abc import Callable, Sequence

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
    return _as_weights(files), files


def identify_networks(networks: Sequence[str]) -> Weights:
    """The same for the networks of a model family."""
    with noting() as files:
        for network in networks:
            hub.network_folder(network)
    return _as_weights(files)


def _as_weights(files: States) -> Weights:
    return Weights(
        digest=digest(*(state[-1] for state in files.values())),
        revisions=dict(filter(None, map(hub.revision_of, files))),
    )


def revisions_for(settings: FeatureSettings, trained_on: Weights | None) -> dict[str, str]:
    """What to pin on the hub, so that a model reads the features that it was trained on."""
    if trained_on is None or settings.reads_files:
        return {}
    return _revisions(lambda: identify(settings)[0], trained_on, settings.describe())


def network_revisions(networks: Sequence[str], trained_on: Weights | None) -> dict[str, str]:
    if trained_on is None:
        return {}
    return _revisions(lambda: identify_networks(networks), trained_on, ", ".join(networks))


def _revisions(found: Callable[[], Weights], trained_on: Weights, name: str) -> dict[str, str]:
    for revisions in ({}, trained_on.revisions):
        with hub.pinned(revisions):
            if found().digest == trained_on.digest:
                return revisions
    raise other_weights(name)


def other_weights(name: str) -> InputError:
    return InputError(
        f"the weights of {name} are not those that this model was trained on; "
        "put the earlier ones back, or train it again"
    )
