"""Taking in another system's captions, to be scored like any variant's."""

import logging
from pathlib import Path

from attncap.data.captions import CaptionedImage, read_predictions
from attncap.data.dataset import Dataset, Split
from attncap.errors import InputError
from attncap.metrics.pairing import ImageMatcher
from attncap.util.files import write_json
from attncap.util.text import some

log = logging.getLogger(__name__)


def take(
    predictions: Path, dataset: Path, captions: Path, run: Path, split: Split = "test"
) -> None:
    """Write the split's captions as `decode` would. Those of other splits are skipped."""
    examples = Dataset.load(dataset).examples
    # So that a column of references beside the predictions is not taken for them.
    images = [
        CaptionedImage(str(e.id), e.file, e.references, None, e.split, e.imgid or None)
        for e in examples
    ]
    try:
        pairs = read_predictions(predictions, references=images)
    except InputError as error:
        if " in a config)" not in str(error):
            raise
        raise InputError(
            f"{error}\nThose options are for the data set's captions. Save predictions as UTF-8, "
            "with the two fields `image` and `caption`."
        ) from error
    found = ImageMatcher.of(images).match(pairs, str(predictions))
    wanted = {e.id: found.get(place) for place, e in enumerate(examples) if e.split == split}
    if missing := [image for image, caption in wanted.items() if caption is None]:
        raise InputError(
            f"{predictions}: a row of a table needs a caption for all {len(wanted):,} images of "
            f"the {split} split, but there is none for {some(missing)}"
        )
    if empty := [image for image, caption in wanted.items() if not caption]:
        log.warning("%s: empty captions count as wrong: %s", predictions, some(empty))
    if all(wanted[e.id] in e.references for e in examples if e.split == split):
        log.warning("%s: every caption is one of its references, word for word", predictions)
    write_json(run, {"signature": {"system": "outside"}, "training": {}})
    write_json(captions, [{"image_id": i, "caption": text} for i, text in wanted.items()], indent=0)
