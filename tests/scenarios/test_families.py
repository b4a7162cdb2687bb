"""Every family of model, on the path that the self-check picks, against a plain forward pass."""

from functools import partial

import numpy as np
import pytest
import tiny
import torch

from dpaudit.scenarios.capture import attention, lanes, loading, paths, tree
from dpaudit.scenarios.capture.request import Prompt, Request
from dpaudit.scenarios.capture.settings import ModelSettings

LONG = "A much longer prompt, well past a sliding window of eight tokens."
TEXTS = ["", "What is 3.5 plus one?", LONG]
MANY_STOPS = [tiny.STOP, *range(3, 259, 5)]
OFF_THE_TREE = {"bloom": "cached", "llama4_text": "cached", "rwkv": "uncached"}


def loaded(folder, **settings):
    wide = {
        "dtype": "float32",
        "temperature": 50.0,
        "top_k": 0,
        "top_p": 1.0,
        "samples": 4,
        "max_new_tokens": 10,
    }
    model = loading.load(ModelSettings(name=str(folder), **wide | settings))
    model.place()
    return model


def grown(model, texts=TEXTS, path=None):
    """The paths that ran, and each prompt with its leaves."""
    work = model.vocabulary.encode([Request(Prompt((text,)), seed) for seed, text in enumerate(texts)])
    chosen = [path or paths.choose(model, item, work[-1].ids) for item in work]
    found = []
    for name in dict.fromkeys(chosen):
        part = [item for item, own in zip(work, chosen, strict=True) if own == name]
        found += zip(part, tree.grow(model, part, name), strict=True)
    return chosen, found


def states(network, found):
    """(n, d): a plain pass's state for every leaf."""
    passes = [
        tiny.forward(network, item.ids, answer, 2) for item, leaves in found for answer in leaves.tokens
    ]
    return np.array([state[-1] for _, state in passes])


def errors(found, expected):
    ours = found if isinstance(found, np.ndarray) else np.concatenate([leaves.states for _, leaves in found])
    return np.linalg.norm(ours - expected, axis=1) / np.linalg.norm(expected, axis=1).clip(1e-30)


def assert_exact(network, found):
    assert errors(found, states(network, found)).max() < 2e-4
    for item, leaves in found:
        logprobs = tiny.forward(network, item.ids, list(leaves.served.ids[:-1]))[0].log_softmax(-1)
        np.testing.assert_allclose(leaves.served.top_logprobs, logprobs.topk(5).values, atol=1e-3)


def assert_as_close_as_its_own_pass(network, folder, path):
    """The float32 reference has the weights as bfloat16 holds them."""
    model = loaded(folder, dtype="bfloat16", max_new_tokens=3)
    chosen, found = grown(model, TEXTS[1:])
    assert set(chosen) == {path}
    half = type(network).from_pretrained(folder, dtype=torch.bfloat16)
    network.load_state_dict(half.state_dict())
    exact = states(network, found)
    own = np.median(errors(states(half, found), exact))
    assert 0 < np.median(errors(found, exact)) < 1.5 * own + 1e-3


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_a_family_is_right_in_float32_and_bfloat16(kind, tmp_path):
    network, path = tiny.save(tmp_path, kind, stops=MANY_STOPS), OFF_THE_TREE.get(kind, "tree")
    chosen, found = grown(loaded(tmp_path))
    assert set(chosen) == {path}
    assert len({len(answer) for _, leaves in found for answer in leaves.tokens}) > 2
    assert_exact(network, found)
    assert_as_close_as_its_own_pass(network, tmp_path, path)


@pytest.mark.parametrize("kind", ["gemma2", "t5", "lfm2"])
def test_every_path_samples_the_same_answers(kind, tmp_path):
    network = tiny.save(tmp_path, kind, stops=MANY_STOPS)
    model = loaded(tmp_path, max_new_tokens=20)
    first, *others = (grown(model, path=path)[1] for path in paths.PATHS)
    for found in others:
        assert [leaves.tokens for _, leaves in found] == [leaves.tokens for _, leaves in first]
        assert_exact(network, found)


@pytest.mark.parametrize("kind", ["llama", "gemma4_text", "deepseek_v3"])
def test_beginnings_in_common_are_read_once(kind, tmp_path, monkeypatch):
    network = tiny.save(tmp_path, kind)
    model, counts = loaded(tmp_path, max_new_tokens=2), []
    read = model.read
    monkeypatch.setattr(model, "read", lambda ids, cache: counts.append(ids.numel()) or read(ids, cache))
    texts = [LONG + middle + end for middle in (LONG, LONG[::-1]) for end in ("", "a", "b", "bc?", "bc?")]
    assert_exact(network, grown(model, texts, "tree")[1])
    assert sum(counts) < 3.3 * len(LONG)


def test_a_very_long_prompt_is_read_with_no_mask(tmp_path, monkeypatch):
    tiny.save(tmp_path, max_position_embeddings=5000)
    model, starts = loaded(tmp_path, max_new_tokens=2), {}
    read = model.read

    def watched(ids, cache):
        starts[ids.shape[1]] = cache.get_seq_length()
        read(ids, cache)

    monkeypatch.setattr(model, "read", watched)
    assert grown(model, [LONG * 2 + "a" * 4200, LONG * 2 + "b" * 4300])[0] == ["tree", "tree"]
    assert {start for length, start in starts.items() if length > 4000} == {0}


def with_large_key_biases(folder):
    """As Qwen2's are, in the dimensions that turn most slowly."""
    network = tiny.save(folder, "qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e12})
    for layer in network.model.layers:
        for projection, size in ((layer.self_attn.k_proj, 256), (layer.self_attn.q_proj, 8)):
            projection.weight.data[3::4], projection.bias.data[3::4] = 0, size
    network.save_pretrained(folder)
    return network


def test_large_key_biases_survive_bfloat16(tmp_path):
    assert_as_close_as_its_own_pass(with_large_key_biases(tmp_path), tmp_path, "tree")


def test_the_self_check_catches_scores_rounded_to_bfloat16(tmp_path, monkeypatch):
    with_large_key_biases(tmp_path)
    model, collect = loaded(tmp_path, dtype="bfloat16"), attention.DecodingStep.collect
    query = model.network.model.layers[0].self_attn.q_proj

    def rounding(step, grid):
        return collect(step, grid).to(seen[-1]).to(grid.dtype)

    seen = []
    query.register_forward_hook(lambda _, inputs, output: seen.append(output.dtype))
    monkeypatch.setattr(attention.DecodingStep, "collect", rounding)
    assert set(grown(model)[0]) == {"cached"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_self_check_catches_an_error_smaller_than_rounding(dtype, tmp_path, monkeypatch):
    tiny.save(tmp_path)
    collect = attention.DecodingStep.collect
    monkeypatch.setattr(attention.DecodingStep, "collect", lambda step, grid: collect(step, grid) * 1.002)
    assert set(grown(loaded(tmp_path, dtype=dtype))[0]) == {"cached"}


def test_long_context_positions_are_right_on_each_side_of_their_switch(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.1] * 4}
    network = tiny.save(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=40)
    chosen, found = grown(loaded(tmp_path), [LONG[:20], LONG[:35], LONG[:39], LONG[:40], LONG])
    assert chosen == ["tree", "uncached", "uncached", "cached", "cached"]
    assert errors(found, states(network, found)).max() < 2e-4


def test_the_self_check_leaves_the_weights_as_they_were(tmp_path):
    tiny.save(tmp_path, "gpt2")
    model = loaded(tmp_path, dtype="bfloat16")
    before = {name: weight.clone() for name, weight in model.network.state_dict().items()}
    grown(model)
    torch.testing.assert_close(model.network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("fault", "path"), [(1, "tree"), (1.1, "cached")])
def test_quantized_weights_are_checked_as_they_are(fault, path, tmp_path, monkeypatch):
    tiny.save(tmp_path)
    model, collect = loaded(tmp_path, dtype="bfloat16"), attention.DecodingStep.collect
    model.network.is_quantized = True
    monkeypatch.setattr(attention.DecodingStep, "collect", lambda step, grid: collect(step, grid) * fault)
    assert set(grown(model)[0]) == {path}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("kind", ["llama", "t5", "mamba"])
def test_packed_weights_give_the_same_states(kind, tmp_path, monkeypatch):
    """T5 and Mamba also read a layer's weight directly."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    network, model = tiny.save(tmp_path, kind), loaded(tmp_path, max_new_tokens=2)
    assert not any(type(layer) is torch.nn.Linear for layer in model.network.modules())
    chosen, found = grown(model)
    assert set(chosen) == {"tree"}
    assert_exact(network, found)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


def many(model):
    texts = [LONG[: 5 * number] for number in (*range(9), 3)]
    return model.vocabulary.encode([Request(Prompt((text,)), seed) for seed, text in enumerate(texts)])


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_two_lanes_give_what_one_gives(kind, tmp_path, two_threads):
    tiny.save(tmp_path, kind, stops=MANY_STOPS)
    model, networks = loaded(tmp_path, max_new_tokens=2), []
    grow = partial(tree.grow, path=OFF_THE_TREE.get(kind, "tree"))
    found = lanes.run(lambda own, work: networks.append(own.network) or grow(own, work), model, many(model))
    for ours, expected in zip(found, grow(model, many(model)), strict=True):
        assert ours.tokens == expected.tokens
        assert errors(ours.states, expected.states).max() < 2e-4
    first, second = networks
    assert first is not second
    assert all(a is b for a, b in zip(first.parameters(), second.parameters(), strict=True))


def test_an_interruption_stops_the_other_lane(tmp_path, two_threads):
    tiny.save(tmp_path)
    model, steps = loaded(tmp_path), []

    def decode(own, work):
        if own is model:
            raise KeyboardInterrupt
        while len(steps) < 5_000:
            steps.append(own.plain([[1, 2]], [[]]))

    with pytest.raises(KeyboardInterrupt):
        lanes.run(decode, model, many(model))
    assert len(steps) < 5_000
