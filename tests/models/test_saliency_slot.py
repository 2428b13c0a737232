"""The saliency slot stays where attention can reach it."""

import pytest
import torch
import toy

from attncap.config.models import Shape
from attncap.config.training import TrainingSettings
from attncap.data.vocabulary import END
from attncap.models.decoder import Features
from attncap.training.objectives import CrossEntropy

SHAPE = Shape(vocabulary=12, width=10, grid=(2, 3), saliency_width=64 * 64)


def trained_slot(**settings):
    """Its norm over the regions', and the share of its key that saturates tanh."""
    model = toy.model("updown_saliency", shape=SHAPE, project_to=32, **settings)
    side = torch.linspace(-1, 1, 64)
    blob = torch.exp(-4 * (side[:, None] ** 2 + side**2)).flatten()  # real maps are much alike
    made_up = toy.features(8, shape=SHAPE)
    features = Features(made_up.values, saliency=blob * (0.5 + made_up.saliency / 2))
    objective = CrossEntropy(model, TrainingSettings())
    optimiser = torch.optim.Adam(model.parameters(), 8e-3)
    for _ in range(40):
        optimiser.zero_grad()
        objective(toy.batch(features, toy.targets([5] * 8, shape=SHAPE)))["loss"].backward()
        optimiser.step()
    with torch.no_grad():
        memory = model.eval().encode(features)
    norms = memory["v"].norm(dim=2)
    saturated = memory["keys"][:, -1].abs() > 3
    return (norms[:, -1] / norms[:, :-1].mean(1)).mean(), saturated.float().mean()


def test_a_trained_slot_stays_on_the_regions_scale():
    ratio, saturated = trained_slot()
    assert ratio == pytest.approx(1, abs=1e-4) and saturated < 0.5


def test_the_same_training_takes_the_slot_of_earlier_model_files_off_it():
    ratio, saturated = trained_slot(saliency_slot="relu")
    assert ratio > 5 and saturated > 0.5


def test_attention_goes_to_the_slot_for_a_word_that_only_the_map_tells():
    model = toy.model("updown_saliency", shape=SHAPE, project_to=32)
    random, side = torch.Generator().manual_seed(0), torch.linspace(-1, 1, 64)

    def batch(images):
        is_right = torch.randint(2, (images,), generator=random)
        centre = 0.3 * (2 * is_right[:, None, None] - 1)
        maps = torch.exp(-4 * (side[:, None] ** 2 + (side - centre) ** 2)).view(images, 1, -1)
        words = torch.stack([torch.full((images,), 4), 5 + is_right, torch.full((images,), END)], 1)
        return Features(torch.randn(images, 6, 10, generator=random), saliency=maps), words

    objective = CrossEntropy(model, TrainingSettings())
    optimiser = torch.optim.Adam(model.parameters(), 8e-3)
    for _ in range(80):
        optimiser.zero_grad()
        objective(toy.batch(*batch(16)))["loss"].backward()
        optimiser.step()
    features, words = batch(50)
    output, tokens = toy.teacher_force(model.eval(), features, words)
    assert tokens.by_caption.pad(output.logits).argmax(2).equal(words)
    assert tokens.by_caption.pad(output.extras["saliency"]).mean(0).max() > 0.5
