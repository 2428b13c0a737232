import pytest
import torch
import toy
from pycocoevalcap.cider.cider import Cider

from attncap.data.dataset import Example
from attncap.data.vocabulary import END, PAD, Vocabulary
from attncap.training.objectives import CrossEntropy, SelfCritical, training_reward

pytestmark = pytest.mark.usefixtures("fast_at_any_size")

VOCABULARY = Vocabulary(["a", "b", "c", "d", "e", "f", "g", "h"])
REFERENCES = [["a b c", "a rare b"], ["d e", "d scarce e f"], ["g h a", "c c"]]
SAMPLES = ["a b c $", "a b $", "h h h h", "d e $", "$", "d e f $", "g h $", "c c $", "g h a $"]


def test_cross_entropy_is_summed_over_tokens_and_averaged_over_captions():
    model, features, targets = toy.model("updown"), toy.features(2), toy.targets([2, 0, 5, 3])
    settings = toy.recipe("updown", {"label_smoothing": 0.1}).training
    losses = CrossEntropy(model, settings)(toy.batch(features, targets))
    output, tokens = toy.teacher_force(model, features, targets)
    log_p = tokens.by_caption.pad(output.logits.log_softmax(1))
    real = [(log_p[row, t], targets[row, t]) for row, t in (targets != PAD).nonzero()]
    torch.testing.assert_close(losses["cross_entropy"], sum(-p[y] for p, y in real) / 3)
    torch.testing.assert_close(
        losses["loss"], sum(-0.9 * p[y] - 0.1 * p.mean() for p, y in real) / 3
    )


def official_rewards():
    """CIDEr-D with the end of a sentence as the word $, one sample of each image at a time."""
    references = {image: [f"{text} $" for text in texts] for image, texts in enumerate(REFERENCES)}
    rounds = [{image: [SAMPLES[3 * image + n]] for image in range(3)} for n in range(3)]
    return [
        [Cider().compute_score(references, drawn)[1][image] for drawn in rounds]
        for image in range(3)
    ]


@pytest.mark.parametrize("variant", ["updown", "hard", "transformer_sca"])
def test_the_self_critical_loss(variant):
    model, features = toy.model(variant).double(), toy.features(3, dtype=torch.float64)
    examples = [Example(n, "", "train", texts, texts) for n, texts in enumerate(REFERENCES)]
    settings = toy.recipe("updown_scst", {"samples": 3}).training
    objective = SelfCritical(model, settings, training_reward(examples, VOCABULARY))
    ids = [[END if w == "$" else VOCABULARY.encode([w])[0] for w in s.split()] for s in SAMPLES]
    drawn = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, ids)), batch_first=True)
    losses = objective.loss(toy.batch(features, drawn), drawn)

    rewards, loss = official_rewards(), 0
    for row, caption in enumerate(ids):
        image, n = divmod(row, 3)
        baseline = (sum(rewards[image]) - rewards[image][n]) / 2
        one_image = features.map(lambda tensor, image=image: tensor[image, None])
        logits = toy.teacher_force(model, one_image, torch.tensor([caption]))[0].logits
        log_p = sum(z[word] - z[END:].logsumexp(0) for z, word in zip(logits, caption, strict=True))
        loss += -(rewards[image][n] - baseline) * log_p / 9
    assert losses["reward"].item() == pytest.approx(sum(map(sum, rewards)) / 9)
    torch.testing.assert_close(losses["loss"], loss)
    parameters = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(v, parameters) for v in (losses["loss"], loss))
    )


@pytest.mark.parametrize("variant", toy.VARIANTS)
def test_any_variant_can_be_fine_tuned(variant):
    examples = [Example(n, "", "train", texts, texts) for n, texts in enumerate(REFERENCES)]
    model, settings = toy.model(variant), toy.recipe("updown_scst", {"samples": 8}).training
    objective = SelfCritical(model, settings, training_reward(examples, VOCABULARY))
    batch = toy.batch(toy.features(3), toy.targets([1, 1, 1]))
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        loss = objective(batch)["loss"]
    loss.backward()
    without = {name for name, parameter in model.named_parameters() if parameter.grad is None}
    assert all(name.startswith("arnets") for name in without)
