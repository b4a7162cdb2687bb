"""Tree decoding against transformers' own forward pass and `generate`."""

from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import tiny
import torch
import transformers
from scipy import stats

from dpaudit import InputError, RunError, limit_hub_timeouts
from dpaudit.scenarios.capture import loading, tree
from dpaudit.scenarios.capture.request import Prompt, Request
from dpaudit.scenarios.capture.settings import ModelSettings

TEXTS = ["a", "What is 3.5 plus one?", "A much longer prompt, well past a sliding window of eight tokens."]


def loaded(folder, **settings):
    model = loading.load(ModelSettings(name=str(folder), **{"dtype": "float32"} | settings))
    model.place()
    return model


def work_for(model, texts=TEXTS, groups=1):
    return model.vocabulary.encode(
        [Request(Prompt((text,)), seed, groups) for seed, text in enumerate(texts)]
    )


def answered(model, work):
    return tree.answer(model, (work, max((item.ids for item in work), key=len)))


def assert_exact(model, network, work, layer):
    lengths = set()
    for item, leaves in zip(work, tree.grow(model, work), strict=True):
        for answer, state in zip(leaves.tokens, leaves.states, strict=True):
            expected = tiny.forward(network, item.ids, answer, layer)[1][-1].numpy()
            assert np.linalg.norm(state - expected) < 1e-4 * np.linalg.norm(expected)
            assert not set(answer) & set(model.stop_tokens)
            lengths.add(len(answer))
    return lengths


@pytest.mark.parametrize(("setting", "layer"), [(0, 0), (5, 5), (None, 2), ("inside", 3)])
def test_the_layer_that_is_read(setting, layer, tmp_path):
    network = tiny.save(tmp_path, num_hidden_layers=5)
    model = loaded(tmp_path, layer=setting, max_new_tokens=3)
    assert assert_exact(model, network, work_for(model), layer)


@pytest.mark.parametrize(
    ("name", "family", "layer"),
    [
        ("google/flan-t5-small", "AutoModelForSeq2SeqLM", 4),
        ("distilbert/distilgpt2", "AutoModelForCausalLM", 3),
    ],
)
def test_real_models_are_exact_and_greedy_as_generate_is(name, family, layer):
    with limit_hub_timeouts():
        network = getattr(transformers, family).from_pretrained(name).eval()
    model = loaded(name, samples=3, max_new_tokens=8)
    work = work_for(model, ["The rod is 3.5 metres long. How long is the rod?", "Name a river in"])
    assert_exact(model, network, work, layer)
    generations = answered(model, work)
    for item in work:
        ids = network.generate(torch.tensor([item.ids]), do_sample=False, max_new_tokens=8)[0]
        answer = ids if network.config.is_encoder_decoder else ids[len(item.ids) :]
        assert generations[item.request.key].greedy == model.vocabulary.decode([answer.tolist()])[0]
    if network.config.is_encoder_decoder:
        assert "3.5" in generations[work[0].request.key].greedy


@pytest.mark.parametrize("sampling", [{"top_k": 5, "top_p": 0.99}, {"top_k": 0, "top_p": 0.3}])
def test_answers_are_distributed_as_generate_does(sampling, tmp_path):
    network = tiny.save(tmp_path)
    model = loaded(tmp_path, samples=100, max_new_tokens=2, temperature=0.5, **sampling)
    [item] = work = work_for(model, TEXTS[1:2], groups=30)
    [leaves] = tree.grow(model, work)
    ours = Counter(tuple(leaves.tokens[leaf]) for leaf in leaves.chosen[1:])
    torch.manual_seed(0)
    generated = network.generate(
        torch.tensor([item.ids] * 3000), do_sample=True, temperature=0.5, max_new_tokens=2, **sampling
    )
    theirs = Counter(
        tuple(token for token in row if token > tiny.STOP) for row in generated[:, len(item.ids) :].tolist()
    )
    common = [answer for answer, count in (ours + theirs).items() if count >= 20]
    assert len(common) > 2
    table = [[side[a] for a in common] + [3001 - sum(side[a] for a in common)] for side in (ours, theirs)]
    assert stats.chi2_contingency(table).pvalue > 1e-6


def test_equal_answers_give_bit_equal_rows(tiny_model):
    model = loaded(tiny_model, samples=30, max_new_tokens=1)
    for generation in answered(model, work_for(model)).values():
        assert len({row.tobytes() for row in generation.embeddings(0)}) == len(generation.answers) <= 5


def test_batch_and_order_do_not_change_what_is_sampled(tiny_model):
    model = loaded(tiny_model, max_new_tokens=6)
    work = work_for(model)
    together = answered(model, work[::-1])
    for item in work:
        [(key, alone)] = answered(model, [item]).items()
        assert (alone.answers, alone.rows.tolist()) == (together[key].answers, together[key].rows.tolist())
        np.testing.assert_allclose(alone.states, together[key].states, atol=1e-4)


def test_the_models_generation_config_does_not_change_the_sampling(tmp_path):
    tiny.save(tmp_path / "plain")
    odd = {"do_sample": True, "top_k": 1, "repetition_penalty": 5.0, "min_new_tokens": 3, "num_beams": 4}
    tiny.save(tmp_path / "odd", generation=odd)
    plain, other = (loaded(tmp_path / name, max_new_tokens=4) for name in ("plain", "odd"))
    assert [x.tokens for x in tree.grow(plain, work_for(plain))] == [
        x.tokens for x in tree.grow(other, work_for(other))
    ]


def test_a_chat_template_gets_no_second_start_token(tmp_path):
    tiny.save(tmp_path, chat_template="<s>U: {{ messages[0].content }}{{ ' A:' if add_generation_prompt }}")
    for chat, text in (("auto", "<s>U: a A:"), (False, "<s>a")):
        model = loaded(tmp_path, chat=chat)
        assert model.tokenizer.decode(work_for(model)[0].ids) == text


def test_a_long_passage_is_cut_and_the_rest_is_kept(tiny_model):
    model = loaded(tiny_model)
    [item] = model.vocabulary.encode([Request(Prompt(("ID 42\n", "\nWhy?"), "word " * 100_000), 0)])
    text = model.tokenizer.decode(item.ids)
    assert item.shortened and len(item.ids) == 512 - 16
    assert text.startswith("<s>ID 42\nword") and text.endswith("\nWhy?")
    with pytest.raises(InputError, match="even with no passage"):
        model.vocabulary.encode([Request(Prompt(("x" * 600,)), 0)])


def test_half_precision_works_or_names_the_overflow(tmp_path):
    network = tiny.save(tmp_path)
    model = loaded(tmp_path, dtype="bfloat16", max_new_tokens=2)
    work = work_for(model)
    assert all(np.isfinite(g.states).all() for g in answered(model, work).values())
    network.model.layers[0].mlp.down_proj.weight.data *= 1e5
    network.save_pretrained(tmp_path)
    with pytest.raises(RunError, match=r"model\.dtype"):
        answered(loaded(tmp_path, dtype="float16"), work)


def test_a_batch_shrinks_when_memory_runs_out(tiny_model, monkeypatch):
    model, grow = loaded(tiny_model, max_new_tokens=2), tree.grow
    work = work_for(model)
    expected = answered(model, work)

    def short_of_memory(model, batch, path):
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return grow(model, batch, path)

    monkeypatch.setattr(tree, "grow", short_of_memory)
    found = answered(model, work)
    assert {key: g.answers for key, g in found.items()} == {key: g.answers for key, g in expected.items()}


def test_a_device_map_gives_the_same_states(tmp_path):
    network = tiny.save(tmp_path)
    model = loaded(tmp_path, device_map="auto", max_new_tokens=3)
    assert assert_exact(model, network, work_for(model), 2)


@pytest.mark.parametrize(
    ("place", "error", "advice"),
    [
        ("dpaudit.scenarios.capture.kernels.speed_up", torch.OutOfMemoryError(), "the model does not fit"),
        (
            "dpaudit.scenarios.capture.paths._walk",
            RuntimeError("MPS backend out of memory"),
            "longest prompt",
        ),
        ("dpaudit.scenarios.capture.tree.grow", RuntimeError("can't allocate memory"), "model.device_map"),
    ],
)
def test_running_out_of_memory_gives_advice(place, error, advice, tiny_model, monkeypatch):
    model = loading.load(ModelSettings(name=str(tiny_model), dtype="float32"))
    monkeypatch.setattr(place, Mock(side_effect=error))
    with pytest.raises(RunError, match=advice):
        answered(model, work_for(model))
