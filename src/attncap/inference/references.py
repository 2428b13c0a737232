"""Reading an image's reference captions by teacher forcing: how likely, and where it looks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from attncap.data.dataset import Example
from attncap.data.vocabulary import END, START, Vocabulary
from attncap.inference.decoding import by_word, in_batches
from attncap.models.decoder import Decoder
from attncap.models.inputs import FeatureSource
from attncap.models.ops import Tokens, fixed_weights

IMAGES_AT_ONCE = 32


@dataclass(frozen=True)
class Reading:
    nats: float  # the negative log-likelihood of all the image's references
    tokens: int  # with each one's END
    attention: list[np.ndarray]  # [words, S] for each reference; an ensemble's first member's
    mechanisms: dict[str, float]  # each one's size, summed over the tokens; none for an ensemble


def read_references(
    models: Sequence[Decoder],
    sources: Sequence[FeatureSource],
    examples: Sequence[Example],
    vocabulary: Vocabulary,
) -> Iterator[Reading]:
    for batch in in_batches(examples, IMAGES_AT_ONCE, "references"):
        yield from _read_batch(models, sources, batch, vocabulary)


@fixed_weights()
def _read_batch(
    models: Sequence[Decoder],
    sources: Sequence[FeatureSource],
    examples: Sequence[Example],
    vocabulary: Vocabulary,
) -> list[Reading]:
    device, k = next(models[0].parameters()).device, max(len(e.tokenised) for e in examples)
    rows = []
    for example in examples:
        rows += [[START, *vocabulary.encode(text.split()), END] for text in example.tokenised]
        rows += [[START]] * (k - len(example.tokenised))
    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
    lengths = torch.tensor([len(row) - 1 for row in rows])
    tokens = Tokens.pack(ids, len(examples), lengths).map(lambda tensor: tensor.to(device))
    targets = tokens.by_caption.unpad(ids[:, 1:].to(device))

    outputs = []
    for model, source in zip(models, sources, strict=True):
        memory = model.encode(source.read([example.id for example in examples]).to(device))
        outputs.append(model(tokens, memory, model.start(memory, k))[0])
    by_member = [
        output.logits.log_softmax(1).gather(1, targets[:, None])[:, 0] for output in outputs
    ]
    log_p = torch.stack(by_member).double().logsumexp(0) - math.log(len(models))
    nats, sizes = (-tokens.by_image.total(log_p)).tolist(), lengths.view(-1, k).tolist()
    attention: list[list[np.ndarray]] = [[] for _ in examples]
    if outputs[0].attention is not None:
        table = tokens.by_caption.pad(outputs[0].attention).unflatten(0, (-1, k)).cpu().numpy()
        for found, of_image, example in zip(attention, table, examples, strict=True):
            for weights, text in zip(of_image, example.tokenised, strict=False):
                found.append(by_word(weights, vocabulary.sizes(text.split())))
    mechanisms = models[0].mechanisms(outputs[0]) if len(models) == 1 else {}
    totals = {name: tokens.by_image.total(size).tolist() for name, size in mechanisms.items()}
    return [
        Reading(
            nats[image],
            sum(sizes[image]),
            attention[image],
            {name: total[image] for name, total in totals.items()},
        )
        for image in range(len(examples))
    ]
