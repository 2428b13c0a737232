import itertools

import pytest
import torch
import toy

from attncap.config.models import Shape
from attncap.models.show_attend_tell import HardAttention
from attncap.training.objectives import CrossEntropy, teacher_force

pytestmark = pytest.mark.usefixtures("fast_at_any_size")

SHAPE = Shape(vocabulary=7, width=4, grid=(1, 3), saliency_width=1)
UNBIASED = {"reward": "sum", "reinforce_weight": 1, "entropy_weight": 0, "expectation_share": 0}
STEPS = 3


def setup(baseline=0.0, **hard):
    model = toy.model("hard", shape=SHAPE, hard=UNBIASED | hard).double()
    batch = toy.batch(toy.features(1, 0, SHAPE, torch.float64), toy.targets([STEPS], 0, SHAPE))
    objective = CrossEntropy(model, toy.recipe("hard").training)

    def along(path):
        """The objective's losses, and p(s | a) and log p(y | s, a), with the locations forced."""
        locations, alphas = iter(path), []
        model.hard.draw = lambda _: torch.tensor([next(locations)])
        model.hard.baseline.fill_(baseline)
        losses = objective(batch)
        locations = iter(path)
        hook = model.hard.register_forward_pre_hook(lambda _, inputs: alphas.append(inputs[0][0]))
        logits = teacher_force(model, batch.features, batch.captions).logits
        hook.remove()
        log_p_y = logits.log_softmax(1)[range(STEPS), batch.captions.targets].sum()
        return losses, alphas, log_p_y

    return model, along


def gradient(value, model):
    return torch.cat([g.flatten() for g in torch.autograd.grad(value, list(model.parameters()))])


@pytest.mark.parametrize("baseline", [0.0, -4.0])
def test_the_estimators_expectation_is_the_gradient_of_the_bound(baseline):
    model, along = setup(baseline)
    bound, expectation = 0, 0
    for path in itertools.product(range(3), repeat=STEPS):
        losses, alphas, log_p_y = along(path)
        p_s = torch.stack([alpha[s] for alpha, s in zip(alphas, path, strict=True)]).prod()
        bound += p_s * log_p_y
        expectation += p_s.detach() * gradient(-losses["loss"], model)
    torch.testing.assert_close(expectation, gradient(bound, model))


def test_the_default_terms_and_the_moving_baseline():
    model, along = setup(-1.5, reward="mean", reinforce_weight=0.1, entropy_weight=0.002)
    path = (2, 0, 1)
    losses, alphas, log_p_y = along(path)
    reward = log_p_y.item() / STEPS
    log_p_s = sum(alpha[s].log() for alpha, s in zip(alphas, path, strict=True)).item()
    entropy = sum(-(alpha * alpha.log()).sum() for alpha in alphas).item()
    assert losses["reinforce"].item() == pytest.approx(-0.1 * (reward + 1.5) * log_p_s)
    assert losses["entropy"].item() == pytest.approx(-0.002 * entropy)
    assert model.state_dict()["hard.baseline"].item() == pytest.approx(0.9 * -1.5 + 0.1 * reward)


def test_images_on_the_expectation_get_no_reinforce_term():
    model, along = setup(-1.5, expectation_share=1, entropy_weight=1)
    losses, _, _ = along((0, 0, 0))
    assert losses["reinforce"] == losses["entropy"] == 0
    assert model.hard.baseline.item() == pytest.approx(-1.5)


def test_locations_follow_alpha_and_half_the_images_sample():
    torch.manual_seed(0)
    hard = HardAttention(toy.recipe("hard").model.hard)
    alpha = torch.tensor([0.6, 0.0, 0.3, 0.1])
    shares = hard.draw(alpha.expand(20000, 4)).bincount(minlength=4) / 20000
    assert shares[1] == 0
    torch.testing.assert_close(shares, alpha, atol=0.015, rtol=0)
    assert hard.choose_images(torch.empty(20000)).float().mean() == pytest.approx(0.5, abs=0.015)
