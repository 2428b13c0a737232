"""Each model against its paper's equations, written out for one caption with plain loops."""

import itertools
import math

import pytest
import torch
import toy
from torch import cat, sigmoid, softmax, stack, tanh

from attncap.config.models import Shape
from attncap.data.vocabulary import START
from attncap.models.layers import AdditiveAttention
from attncap.models.ops import Groups
from attncap.models.spatial_cross_attention import SpatialTerm

pytestmark = pytest.mark.usefixtures("fast_at_any_size")

LENGTHS = [4, 2, 5, 3]  # two images with two captions each
RAW = {"normalise_features": False, "project_to": None, "arnet_weight": 0.005}


def affine(layer, x):
    return layer.weight @ x + (0 if layer.bias is None else layer.bias)


def cell(x, h, c, *layers):
    """PyTorch's own LSTM cell, on layers that together cover [x; h] in that order."""
    weight = cat([layer.weight for layer in layers], 1)
    bias = sum(layer.bias for layer in layers if layer.bias is not None)
    state = (h[None], c[None])
    h, c = torch.lstm_cell(x[None], state, weight[:, : len(x)], weight[:, len(x) :], bias, 0 * bias)
    return h[0], c[0]


def score(attention, key, query):
    return attention.w.weight[0] @ tanh(key + attention.W_query.weight @ query)


def check(model, transcription):
    """`transcription(image, saliency, words)` gives one caption's logits, weights and penalties."""
    model = model.double()
    features, targets = toy.features(2, dtype=torch.float64), toy.targets(LENGTHS)
    output, tokens = toy.teacher_force(model, features, targets)
    penalties = model.penalties(output, tokens, torch.zeros(len(tokens.ids)))
    extras = [output.extras[n][:, None] for n in ("saliency", "sentinel") if n in output.extras]
    logits = tokens.by_caption.pad(output.logits)
    weights = tokens.by_caption.pad(cat([output.attention, *extras], 1))
    for row, length in enumerate(LENGTHS):
        words = [START, *targets[row, : length - 1].tolist()]
        expected = transcription(features.values[row // 2], features.saliency[row // 2, 0], words)
        torch.testing.assert_close(logits[row, :length], stack(expected[0]))
        torch.testing.assert_close(weights[row, :length], stack(expected[1]))
        torch.testing.assert_close({name: p[row] for name, p in penalties.items()}, expected[2])


def test_the_worked_examples_energies():
    attention = AdditiveAttention(3, 2, 2)
    attention.load_state_dict(
        {
            "W_key.weight": torch.tensor([[1.0, 0, -1], [0, 1, 1]]),
            "W_key.bias": torch.zeros(2),
            "W_query.weight": torch.tensor([[1.0, -1], [0, 1]]),
            "w.weight": torch.tensor([[1.0, -1]]),
        }
    )
    a = torch.tensor([[[1.0, 0, 2], [0, 2, 1], [3, 1, 0], [1, 1, 1]]])
    query = attention.W_query(torch.zeros(1, 2))
    energies = attention.scores(query, {"keys": attention.W_key(a)}, Groups(1, 1))
    t = math.tanh
    expected = [t(-1) - t(2), t(-1) - t(3), t(3) - t(1), -t(2)]
    assert energies[0].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("variant", "decode"),
    [("soft", None), ("no_attention", None), ("hard", "most_likely"), ("hard", "expectation")],
)
def test_show_attend_tell(variant, decode):
    m = toy.model(variant, hard={"decode": decode or "expectation"}, **RAW)

    def transcription(a, _, words):
        h, c = tanh(affine(m.f_init_h, a.mean(0))), tanh(affine(m.f_init_c, a.mean(0)))
        logits, alphas = [], []
        for word in words:
            if variant == "no_attention":
                alpha = torch.full_like(a[:, 0], 1 / len(a))
            else:
                alpha = softmax(stack([score(m.f_att, affine(m.f_att.W_key, x), h) for x in a]), 0)
            if decode == "most_likely":
                alpha = (alpha == alpha.max()).double()
            z = sigmoid(affine(m.f_beta, h)) * sum(w * x for w, x in zip(alpha, a, strict=True))
            Ey = m.E.weight[word]
            h, c = cell(cat([Ey, z]), h, c, m.gates_word, m.gates_state)
            logits.append(affine(m.L_o, tanh(Ey + affine(m.L_h, h) + affine(m.L_z, z))))
            alphas.append(alpha)
        unused = sum((1 - sum(alpha[i] for alpha in alphas)) ** 2 for i in range(len(a)))
        penalty = m.settings.doubly_stochastic * unused
        return logits, alphas, {"doubly_stochastic": penalty} if variant == "soft" else {}

    check(m, transcription)


@pytest.mark.parametrize("variant", ["spatial", "adaptive"])
def test_knowing_when_to_look(variant):
    m = toy.model(variant, **RAW)

    def transcription(a, _, words):
        v = [affine(m.W_a.projection, a_i).relu() for a_i in a]
        v_g = affine(m.W_b.projection, a.mean(0)).relu()
        h = memory = torch.zeros_like(v_g)
        logits, weights = [], []
        for word in words:
            x, h_before = cat([m.embed.weight[word], v_g]), h
            h, memory = cell(x, h, memory, m.gates_word, m.gates_image, m.gates_state)
            z = [score(m.attention, affine(m.attention.W_key, v_i), h) for v_i in v]
            alpha = softmax(stack(z), 0)
            c = sum(w * v_i for w, v_i in zip(alpha, v, strict=True))
            if variant == "adaptive":
                s = sigmoid(affine(m.W_x, x) + affine(m.W_h, h_before)) * tanh(memory)
                alpha = softmax(stack([*z, score(m.attention, affine(m.W_s, s), h)]), 0)
                c = alpha[-1] * s + (1 - alpha[-1]) * c
            logits.append(affine(m.W_p, c + h))
            weights.append(alpha)
        return logits, weights, {}

    check(m, transcription)


def arnet_loss(arnet, states):
    h_ar = c = torch.zeros_like(states[0])
    loss = 0
    for t, h in enumerate(states):
        h_ar, c = cell(h, h_ar, c, arnet.gates_input, arnet.gates_state)
        if t > 0:
            loss += ((affine(arnet.reconstruct, h_ar) - states[t - 1]) ** 2).sum()
    return 0.005 * loss


def updown(variant, **options):
    """`options` combine on top of a variant, as a config entry would have them."""
    entry = {"extends": variant, "model": options}
    overlay = {"defaults": {"model": toy.SIZES | RAW}, "variants": {"mine": entry}}
    return toy.build_model(toy.experiment(overlay).trained("mine").recipe.model, toy.SHAPE).eval()


@pytest.mark.parametrize(
    ("sentinel", "saliency", "arnet"),
    [*itertools.product([False, True], [False, True], ["none", "attention", "language", "both"])],
)
def test_updown(sentinel, saliency, arnet):
    m = updown("updown", sentinel=sentinel, saliency=saliency, arnet=arnet)

    def transcription(v, saliency_map, words):
        h1 = c1 = h2 = c2 = v.new_zeros(16)
        logits, alphas, states = [], [], {"h1": [], "h2": []}
        for word in words:
            x1, h1_before = cat([m.W_e.weight[word], v.mean(0), h2]), h1
            h1, c1 = cell(x1, h1, c1, m.gates1_word, m.gates1_mean, m.gates1_state)
            slots = [(v_i, affine(m.attention.W_key, v_i)) for v_i in v]
            if saliency:
                slot = affine(m.saliency_input.projection, saliency_map)
                slot = slot / slot.norm() * sum(v_i.norm() for v_i in v) / len(v)
                slots.append((slot, affine(m.saliency_key, slot)))
            if sentinel:
                layer = m.sentinel
                W = cat(
                    [layer.gate_word.weight, layer.gate_mean.weight, layer.gate_state.weight], 1
                )
                g = sigmoid(W @ cat([x1, h1_before]) + layer.gate_word.bias)
                s = affine(layer.W_s, g * tanh(c1))
                slots.append((s, affine(m.attention.W_key, s)))
            alpha = softmax(stack([score(m.attention, key, h1) for _, key in slots]), 0)
            v_hat = sum(w * value for w, (value, _) in zip(alpha, slots, strict=True))
            h2, c2 = cell(cat([v_hat, h1]), h2, c2, m.gates2_input, m.gates2_state)
            logits.append(affine(m.W_p, h2))
            alphas.append(alpha)
            states["h1"].append(h1)
            states["h2"].append(h2)
        read = {"none": [], "attention": ["h1"], "language": ["h2"], "both": ["h1", "h2"]}[arnet]
        return logits, alphas, {f"arnet_{h}": arnet_loss(m.arnets[h], states[h]) for h in read}

    check(m, transcription)


def test_updown_with_one_layer():
    m = updown("updown_one_layer", arnet="attention")

    def transcription(v, _, words):
        h = c = v.new_zeros(16)
        logits, alphas, states = [], [], []
        for word in words:
            scores = [score(m.attention, affine(m.attention.W_key, v_i), h) for v_i in v]
            alphas.append(softmax(stack(scores), 0))
            x = cat([m.W_e.weight[word], alphas[-1] @ v])
            h, c = cell(x, h, c, m.gates1_word, m.gates1_context)
            logits.append(affine(m.W_p, h))
            states.append(h)
        return logits, alphas, {"arnet_h1": arnet_loss(m.arnets["h1"], states)}

    check(m, transcription)


def test_arnet_detaches_nothing():
    arnet = updown("updown_arnet").arnets["h1"].double()
    tokens = toy.Captions.pack(toy.targets([3, 2]), 1).tokens
    h = torch.randn(5, 16, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda h: arnet(h, tokens), h)


@pytest.mark.parametrize(
    ("variant", "off"),
    [
        ("updown_arnet", {"arnet": "none"}),
        ("updown_sentinel", {"sentinel": False}),
        ("updown_one_layer", {"one_layer": False}),
        ("updown_arnet_sentinel", {"arnet": "none", "sentinel": False}),
        ("updown_saliency", {"saliency": False}),
    ],
)
def test_switching_an_option_off_gives_exactly_updown(variant, off):
    off_again = toy.experiment({"variants": {variant: {"model": off}}})
    assert off_again.variants[variant] == off_again.variants["updown"]
    inputs = toy.features(2), toy.targets(LENGTHS)
    found, expected = (
        toy.teacher_force(m, *inputs)[0] for m in (updown(variant, **off), updown("updown"))
    )
    assert torch.equal(found.logits, expected.logits)


def test_ablations_start_their_shared_layers_alike():
    names = [name for name in toy.VARIANTS if name.startswith("updown")]
    weights = [toy.model(name, seed=3).state_dict() for name in names]
    for first, second in itertools.combinations(weights, 2):
        shared = first.keys() & second.keys()
        assert {"W_e.weight", "W_p.weight", "attention.W_key.weight"} <= shared
        assert all(torch.equal(first[name], second[name]) for name in shared)
    other_seed = toy.model("updown", seed=4).state_dict()
    assert not any(torch.equal(value, weights[0][name]) for name, value in other_seed.items())


def spatial_features(alpha, R, grid):
    """Equation 1 of Ngo and Shim: l_s for every patch s, for one head."""
    rows, columns = grid
    places = list(itertools.product(range(rows), range(columns)))
    table = R.view(2 * rows - 1, 2 * columns - 1, -1)
    return [
        sum(
            alpha[s] * alpha[i] * table[h_s - h_i + rows - 1, w_s - w_i + columns - 1]
            for i, (h_i, w_i) in enumerate(places)
        )
        for s, (h_s, w_s) in enumerate(places)
    ]


@pytest.mark.parametrize("grid", [(1, 1), (1, 4), (3, 2), (4, 4)])
def test_sca_equals_the_double_sum(grid):
    torch.manual_seed(0)
    term = SpatialTerm(grid, 6).double()
    alpha = (2 * torch.randn(2, 2, grid[0] * grid[1], dtype=torch.float64)).softmax(2)
    for token, found in zip(alpha, term(alpha), strict=True):
        heads = zip(token, term.R.weight.chunk(2, 1), strict=True)
        torch.testing.assert_close(
            found, cat([a @ stack(spatial_features(a, R, grid)) for a, R in heads])
        )


def test_sca_tells_a_layout_from_its_half_turn():
    torch.manual_seed(0)
    term, alpha = SpatialTerm((3, 3), 8), torch.tensor([[[0.7, 0, 0, 0, 0, 0.3, 0, 0, 0]]])
    assert (term(alpha) - term(alpha.flip(2))).abs().max() > 0.05


def norm(layer, x):
    return (x - x.mean()) / (x.var(correction=0) + layer.eps).sqrt() * layer.weight + layer.bias


def multi_head(q, keys, values, R=None):
    outputs, alphas = [], []
    for head in (slice(0, 8), slice(8, 16)):
        alpha = softmax(stack([q[head] @ k[head] / math.sqrt(8) for k in keys]), 0)
        v = stack([value[head] for value in values])
        if R is not None:
            v = v + stack(spatial_features(alpha, R[:, head], toy.SHAPE.grid))
        outputs.append(alpha @ v)
        alphas.append(alpha)
    return cat(outputs), sum(alphas) / 2


def self_attention(layer, xs, causal):
    q, k, v = zip(
        *(affine(layer.self_qkv, norm(layer.self_norm, x)).chunk(3) for x in xs), strict=True
    )
    seen = [t + 1 if causal else len(xs) for t in range(len(xs))]
    attended = [multi_head(q[t], k[:n], v[:n])[0] for t, n in enumerate(seen)]
    return [x + affine(layer.self_out, a) for x, a in zip(xs, attended, strict=True)]


def feed_forward(layer, x):
    first_norm, inner, _, outer = layer.feed_forward
    return x + affine(outer, affine(inner, norm(first_norm, x)).relu())


@pytest.mark.parametrize("variant", ["transformer", "transformer_sca"])
def test_transformer(variant):
    m = toy.model(variant, **RAW)

    def transcription(a, _, words):
        places = itertools.product(m.rows.weight, m.columns.weight)
        xs = [
            affine(m.input.projection, a_i).relu() + 0.2 * (row + column)
            for a_i, (row, column) in zip(a, places, strict=True)
        ]
        for layer in m.encoder:
            xs = [feed_forward(layer, x) for x in self_attention(layer, xs, causal=False)]
        patches = [norm(m.encoder_norm, x) for x in xs]

        ys = [
            m.embed.weight[word]
            + a.new_tensor(
                [f(t / 10000 ** (i / 8)) for f in (math.sin, math.cos) for i in range(8)]
            )
            for t, word in enumerate(words)
        ]
        for layer in m.decoder:
            k, v = zip(*(affine(layer.cross_kv, patch).chunk(2) for patch in patches), strict=True)
            R = layer.spatial.R.weight if variant == "transformer_sca" else None
            before, ys, alphas = self_attention(layer, ys, causal=True), [], []
            for y in before:
                attended, alpha = multi_head(
                    affine(layer.cross_q, norm(layer.cross_norm, y)), k, v, R
                )
                ys.append(feed_forward(layer, y + affine(layer.cross_out, attended)))
                alphas.append(alpha)
        return [affine(m.W_p, norm(m.decoder_norm, y)) for y in ys], alphas, {}

    check(m, transcription)


def test_features_are_normalised_and_then_projected():
    m = toy.model("updown", shape=Shape(vocabulary=12, width=10))
    a = toy.features(1).values[0, 0]
    expected = affine(m.input.projection, (a - a.mean()) / a.std(correction=0)).relu()
    torch.testing.assert_close(m.input(a[None])[0], expected, atol=1e-4, rtol=0)


def test_the_sentinel_starts_with_less_than_its_even_share():
    def beta(handicap):
        model = toy.model("adaptive", attention_size=64, sentinel_handicap=handicap)
        return toy.teacher_force(model, toy.features(2), toy.targets(LENGTHS))[0].extras["sentinel"]

    assert beta(0).mean().item() == pytest.approx(1 / 7, abs=0.05)
    assert beta(3).max() < 0.01
