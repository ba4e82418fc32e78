"""Each equation against a plain reference, written here with loops."""

import math
import random

import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy, layer_norm

from sentiheads.modeling.tasks import compute_supcon_loss

TEXT = "I don't like the film, but the room was slightly better than that."


@pytest.fixture
def cisea(build_model_and_tokenizer, tiny_backbone):
    """Gives a model, one row's batch, and that row's contextual embeddings (Eq. 7)."""

    def make(**settings):
        model, tokenizer = build_model_and_tokenizer("cisea_mrfe", tiny_backbone(), **settings)
        batch = tokenizer(TEXT, return_tensors="pt")
        return model, batch, model.backbone(**batch).last_hidden_state[0]

    return make


def compute_reference_sade(sade, embeddings):
    outputs = []
    for position in range(len(embeddings)):
        scales = []
        for convolution in sade.convolutions:
            size = convolution.kernel_size[0]
            total = convolution.bias.clone()
            for tap in range(size):
                if 0 <= (source := position + tap - size // 2) < len(embeddings):
                    total += convolution.weight[:, 0, tap] * embeddings[source]
            scales.append(total.clamp(min=0))
        mixed = sade.pointwise.weight @ (sum(scales) / len(scales)) + sade.pointwise.bias
        outputs.append(layer_norm(mixed, mixed.shape, sade.norm.weight, sade.norm.bias))
    return torch.stack(outputs)


def compute_reference_lstm(lstm, inputs):
    hidden = cell = torch.zeros(lstm.hidden_size)
    states = []
    for step in inputs:
        gates = lstm.weight_ih_l0 @ step + lstm.bias_ih_l0 + lstm.weight_hh_l0 @ hidden + lstm.bias_hh_l0
        enter, forget, candidate, leave = gates.chunk(4)
        cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
        hidden = leave.sigmoid() * cell.tanh()
        states.append(hidden)
    return torch.stack(states)


def compute_reference_attention(pool, items):
    scores = [(pool.score.weight[0] @ (pool.hidden.weight @ item + pool.hidden.bias).tanh()).exp() for item in items]
    return [score / sum(scores) for score in scores]


def compute_weighted_sum(weights, items):
    return sum(weight * item for weight, item in zip(weights, items, strict=True))


def test_sade_matches_eq_9(cisea):
    model, batch, embeddings = cisea()
    computed = model.mrfe.sade(embeddings[None], batch["attention_mask"].bool())[0]
    torch.testing.assert_close(computed, compute_reference_sade(model.mrfe.sade, embeddings))


def test_sade_initializes_near_identity(build_model_and_tokenizer, tiny_backbone):
    model, _ = build_model_and_tokenizer("cisea_mrfe", tiny_backbone(), is_trained=False)
    signal = torch.randn(1, 32, 20)
    assert all((convolution(signal) - signal).abs().mean() < 0.1 for convolution in model.mrfe.sade.convolutions)


@pytest.mark.parametrize("fusion", ["attention", "sum", "none"])
def test_eece_and_fusion_match_eq_10_to_18(cisea, fusion):
    model, batch, embeddings = cisea(fusion=fusion, use_slot=False)
    eece = model.mrfe.eece
    local = compute_reference_sade(model.mrfe.sade, embeddings)
    rightward = compute_reference_lstm(eece.bilstm.rightward, local)
    states = torch.cat(
        [rightward, compute_reference_lstm(eece.bilstm.leftward, local.flip(0)).flip(0)], dim=1
    )  # Eq. 10

    factors = eece.emotions.modifiers(batch["input_ids"], batch["attention_mask"].bool())[0]
    assert set(factors.tolist()) == {1, -1, 0.5}
    enriched = []
    for state, embedding, factor in zip(states, embeddings, factors, strict=True):
        shares = (eece.emotions.distribution.weight @ state + eece.emotions.distribution.bias).softmax(0)  # Eq. 12
        relevance = [factor * cosine_similarity(embedding, p, dim=0) for p in eece.emotions.prototypes]  # Eq. 13-14
        enriched.append(state + compute_weighted_sum(shares, relevance))  # Eq. 15

    features = torch.stack(enriched).max(dim=0).values  # Eq. 16
    if fusion != "none":
        context = compute_weighted_sum(compute_reference_attention(eece.attention, states), enriched)  # Eq. 11 and 15
        summaries = [features, context, local.max(dim=0).values]
        weights = [1, 1, 1] if fusion == "sum" else compute_reference_attention(model.mrfe.fusion, summaries)
        features = compute_weighted_sum(weights, summaries)
    logits = model.classifier.weight @ features + model.classifier.bias  # Eq. 17

    output = model(**batch, labels=torch.tensor([2]))
    torch.testing.assert_close(output.logits[0], logits)
    torch.testing.assert_close(output.loss, -logits.softmax(0)[2].log())  # Eq. 18


def test_prototypes_initialize_from_emotion_words(build_model_and_tokenizer, tiny_backbone):
    model, tokenizer = build_model_and_tokenizer("cisea_mrfe", tiny_backbone(), is_trained=False)
    tokenizer.template = "{text}"
    words = [
        model.backbone(**tokenizer(f"I feel {word}", return_tensors="pt")).last_hidden_state[0, -2]
        for word in ("angry", "furious", "annoyed")
    ]
    torch.testing.assert_close(model.mrfe.eece.emotions.prototypes[0], sum(words) / 3)


@pytest.mark.parametrize("rescale", [True, False])
def test_gated_heads_match_eq_2_to_4(build_model_and_tokenizer, tiny_backbone, rescale):
    model, tokenizer = build_model_and_tokenizer("adaptive_scl", tiny_backbone("bert"), rescale_gates=rescale)
    output = model(**tokenizer(TEXT, return_tensors="pt"), output_hidden_states=True)
    layer, gate, tokens = model.backbone.encoder.layer[1], model.head_gates[0], output.hidden_states[1][0]

    context = sum(tokens) / len(tokens)  # Eq. 2
    hidden = (gate.hidden.weight @ context + gate.hidden.bias).clamp(min=0)
    alpha = (gate.score.weight @ hidden + gate.score.bias).softmax(0)  # Eq. 3
    attention, heads = layer.attention.self, []
    for head in range(4):
        query, key, value = (
            part(tokens).chunk(4, 1)[head] for part in (attention.query, attention.key, attention.value)
        )
        heads.append((4 if rescale else 1) * alpha[head] * (query @ key.T / math.sqrt(8)).softmax(1) @ value)  # Eq. 4
    attended = layer.attention.output(torch.cat(heads, dim=1), tokens)
    states = layer.output(layer.intermediate(attended), attended)

    torch.testing.assert_close(output.hidden_states[2][0], states)
    torch.testing.assert_close(output.logits[0], model.classifier(sum(states) / len(states)))


def compute_reference_supcon(rows, labels, temperature):
    def strength(one, other):
        return math.exp(cosine_similarity(rows[one], rows[other], dim=0).item() / temperature)

    losses = []
    for anchor in range(len(rows)):
        others = [row for row in range(len(rows)) if row != anchor]
        total = sum(strength(anchor, row) for row in others)
        terms = [-math.log(strength(anchor, row) / total) for row in others if labels[row] == labels[anchor]]
        if terms:
            losses.append(sum(terms) / len(terms))
    return sum(losses) / len(losses) if losses else 0.0


@pytest.mark.parametrize("seed", range(20))
def test_supcon_matches_eq_5(seed):
    generator = random.Random(seed)
    labels = generator.choices(range(generator.randint(1, 6)), k=generator.randint(1, 12))
    rows = torch.randn(len(labels), 8, generator=torch.Generator().manual_seed(seed))
    loss = compute_supcon_loss(rows, torch.tensor(labels), 0.07).item()
    assert loss == pytest.approx(compute_reference_supcon(rows, labels, 0.07), abs=1e-4)


@pytest.mark.parametrize("labels", [[0], [1, 1, 1], [0, 1, 2]], ids=["one row", "one class", "no positives"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_supcon_gradient_is_finite(labels, dtype):
    rows = torch.randn(len(labels), 8, dtype=dtype, requires_grad=True)
    loss = compute_supcon_loss(rows, torch.tensor(labels), 0.07)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert rows.grad.isfinite().all()


@pytest.mark.parametrize("model_type", ["bert", "gpt2"])
def test_training_loss_matches_eq_6(build_model_and_tokenizer, tiny_backbone, method, model_type):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone(model_type), supcon_weight=0.3)
    batch = tokenizer([TEXT, "great", "so bad", "okay then"], padding=True, return_tensors="pt")
    labels = torch.tensor([0, 2, 0, 2])
    torch.testing.assert_close(model(**batch, labels=labels).loss, cross_entropy(model(**batch).logits, labels))

    model.training = True  # on the top module alone, so that dropout stays off
    output = model(**batch, labels=labels, output_hidden_states=True)
    lengths = batch["attention_mask"].sum(dim=1)
    rows = [
        row[length - 1].asinh() if model_type == "gpt2" else row[0]
        for row, length in zip(output.hidden_states[-1], lengths, strict=True)
    ]
    contrast = compute_reference_supcon([model.projection(row) for row in rows], labels.tolist(), 0.07)
    assert output.loss.item() == pytest.approx(cross_entropy(output.logits, labels).item() + 0.3 * contrast, abs=1e-4)
