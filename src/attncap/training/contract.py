"""What the trainer and the search require of a model family. Each check raises if it fails."""

from dataclasses import replace

import torch
from torch.testing import assert_close

from attncap.config.models import DecoderSettings, Shape
from attncap.config.training import DecodingSettings, TrainingSettings
from attncap.data.vocabulary import END, FIRST_WORD, PAD, START
from attncap.inference.search import beam_search
from attncap.models.building import build_model
from attncap.models.decoder import Decoder, Features
from attncap.models.ops import Tokens
from attncap.training.batches import Batch, Captions
from attncap.training.objectives import CrossEntropy, teacher_force

# Three captions for each of two images, of which the first lacks one.
TARGETS = torch.tensor(
    [[4, 5, END, 0], [6, 7, 8, END], [0] * 4, [END, 0, 0, 0], [9, 4, 4, END], [5, END, 0, 0]]
)
CAPTIONS = Captions.pack(TARGETS, 2)
BEAM = DecodingSettings(beam=3, max_length=8)


def example(settings: DecoderSettings, seed: int = 0) -> tuple[Decoder, Features]:
    """A new model in float64, so that rounding hides no fault, and two images for it."""
    grid = (2, 3) if settings.needs_grid else None
    size = FIRST_WORD + len(settings.tokeniser().pieces) if settings.has_tokeniser else 12
    model = build_model(
        settings, Shape(vocabulary=size, width=10, grid=grid, saliency_width=8), seed
    )
    random = torch.Generator().manual_seed(0)
    values, maps, corners = (
        torch.rand(2, *size, generator=random).double() for size in [(6, 10), (1, 8), (6, 2)]
    )
    boxes = torch.cat([corners, corners + 1], 2) / 2 if settings.needs_boxes else None
    return model.double().eval(), Features(4 * values - 2, None, maps, boxes)


def a_sequence_equals_its_steps(settings: DecoderSettings) -> None:
    model, features = example(settings)
    whole = CAPTIONS.tokens.by_caption.pad(teacher_force(model, features, CAPTIONS).logits)
    memory = model.encode(features)
    state, words = model.start(memory, 3), torch.full((6,), START)
    for t, targets in enumerate(TARGETS.T):
        step, state = model(Tokens.step(words, 2), memory, state)
        assert_close(step.logits[targets != PAD], whole[targets != PAD, t])
        words = targets


def attention_sums_to_one(settings: DecoderSettings) -> None:
    output = teacher_force(*example(settings), CAPTIONS)
    if (output.attention is not None) != settings.attends:
        raise AssertionError("a family gives attention, or its settings say `attends = False`")
    if output.attention is None:
        return
    assert_close(output.attention.shape, (len(CAPTIONS.targets), 6))
    total = output.attention.sum(1) + sum(output.extras.values())
    assert_close(total, torch.ones_like(total))


def a_caption_does_not_depend_on_its_batch(settings: DecoderSettings) -> None:
    model, features = example(settings)
    (alone,) = beam_search([model], [features.map(lambda tensor: tensor[1:])], BEAM)[0]
    (together,) = beam_search([model], [features], BEAM)[1]
    assert_close((alone.ids, alone.score), (together.ids, together.score), atol=1e-5, rtol=0)


def padded_regions_change_nothing(settings: DecoderSettings) -> None:
    if settings.needs_grid:
        return  # a grid has no padding
    (model, six), mask = example(settings), (torch.arange(6) < 3).expand(2, 6)
    three = replace(six.map(lambda tensor: tensor[:, :3]), saliency=six.saliency)
    six = replace(six, values=six.values.masked_fill(~mask[:, :, None], torch.nan), mask=mask)
    expected, found = (teacher_force(model, features, CAPTIONS) for features in (three, six))
    assert_close(found.logits, expected.logits)
    if expected.attention is not None:
        assert_close(found.attention, torch.nn.functional.pad(expected.attention, (0, 3)))
    likelihood = torch.zeros(len(CAPTIONS.targets))
    assert_close(*(model.penalties(out, CAPTIONS.tokens, likelihood) for out in (found, expected)))


def padded_captions_change_nothing(settings: DecoderSettings) -> None:
    (model, features), layouts = example(settings), (CAPTIONS, Captions.padded(TARGETS, 2))
    objective = CrossEntropy(model, TrainingSettings()).eval()
    assert_close(*(objective.padded(features, layout, {"targets": TARGETS}) for layout in layouts))


def it_learns_two_images_and_its_weights_hold_all_that_it_learnt(settings: DecoderSettings) -> None:
    (model, features), targets = example(settings), TARGETS[[1, 4]]
    objective = CrossEntropy(model, TrainingSettings())
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for _ in range(150):
            optimiser.zero_grad()
            objective(Batch(features, Captions.pack(targets, 2), (0, 1), 2, 2))["loss"].backward()
            optimiser.step()
    loaded, _ = example(settings, seed=1)
    loaded.load_state_dict(model.state_dict())
    found, again = (beam_search([net.eval()], [features], BEAM) for net in (model, loaded))
    assert_close([best.ids for (best,) in found], targets.tolist())
    assert_close([best.score for (best,) in again], [best.score for (best,) in found])


CHECKS = (
    a_sequence_equals_its_steps,
    attention_sums_to_one,
    a_caption_does_not_depend_on_its_batch,
    padded_regions_change_nothing,
    padded_captions_change_nothing,
    it_learns_two_images_and_its_weights_hold_all_that_it_learnt,
)
