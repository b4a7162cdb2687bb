"""Which weights a name stands for, which code may run, and on which device."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers

from dpaudit import InputError, RunError
from dpaudit.core import devices
from dpaudit.core.progress import Progress
from dpaudit.core.workers import Workers
from dpaudit.scenarios.capture import conversion, loading
from dpaudit.scenarios.capture.request import Prompt, Request
from dpaudit.scenarios.capture.revision import Checkpoint
from dpaudit.scenarios.capture.service import Capture
from dpaudit.scenarios.capture.settings import ModelSettings

REQUEST = Request(Prompt(("Why?",)), 0, 0)


def loaded(folder, trusted=False):
    return loading.load(ModelSettings(name=str(folder), dtype="float32"), trusted)


def served(folder, dtype="float32", **options):
    capture = Capture(ModelSettings(name=str(folder), dtype=dtype, max_new_tokens=3), **options)
    capture.fill([REQUEST], "")
    return capture[REQUEST].served, capture


def assert_served_by(network, answer):
    logits = tiny.forward(network, tiny.tokenizer().encode("Why?"), list(answer.ids[:-1]))[0]
    np.testing.assert_allclose(answer.logprobs, logits.log_softmax(-1).amax(-1), atol=1e-4)


def change_in_secret(network, folder):
    """Other weights, in a file of the same size and time."""
    before = (folder / "model.safetensors").stat()
    network.get_output_embeddings().weight.data *= -1
    network.save_pretrained(folder / "new")
    (folder / "model.safetensors").write_bytes((folder / "new" / "model.safetensors").read_bytes())
    os.utime(folder / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (folder / "model.safetensors").stat().st_size == before.st_size


def test_a_folder_is_known_by_its_content(tmp_path):
    network = tiny.save(tmp_path)
    first = served(tmp_path)[1].revision
    (tmp_path / "README.md").write_text("Notes")
    os.utime(tmp_path / "model.safetensors", (0, 0))
    assert served(tmp_path)[1].revision == first
    change_in_secret(network, tmp_path)
    assert_served_by(network, served(tmp_path)[0])


def save_adapter(folder, base, **options):
    network = transformers.AutoModelForCausalLM.from_pretrained(base)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **options)
    (adapted := peft.get_peft_model(network, config)).save_pretrained(folder)
    return adapted.eval()


@pytest.mark.parametrize("options", [{}, {"use_dora": True, "modules_to_save": ["lm_head"]}])
def test_an_adapter_is_loaded_on_its_base(options, tmp_path):
    base = tiny.save(tmp_path / "base")
    adapted = save_adapter(tmp_path / "lora", tmp_path / "base", **options)
    answer, capture = served(tmp_path / "lora")
    assert_served_by(adapted, answer)
    assert served(tmp_path / "lora", "bfloat16")[1].path == capture.path == "tree"
    assert not np.allclose(answer.logprobs, served(tmp_path / "base")[0].logprobs, atol=1e-2)
    change_in_secret(base, tmp_path / "base")
    assert served(tmp_path / "lora")[1].revision != capture.revision


def test_an_adapter_that_would_be_ignored_or_unpickled_is_refused(tmp_path):
    tiny.save(tmp_path / "base")
    save_adapter(tmp_path / "lora", tmp_path / "base")
    tiny.save(tmp_path / "base", num_hidden_layers=5)
    with pytest.raises(InputError, match="does not fit its base"):
        loaded(tmp_path / "lora")
    (tmp_path / "lora" / "adapter_model.safetensors").rename(tmp_path / "lora" / "adapter_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        loaded(tmp_path / "lora")


def test_pickled_weights_are_not_loaded(tmp_path):
    network = tiny.save(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(RunError, match="safetensors"):
        loaded(tmp_path)


def test_the_hubs_conversion_of_the_same_pickles_is_found(monkeypatch):
    blobs = {"main": "now", "refs/pr/1": "earlier", "refs/pr/2": "now"}
    api = Mock(
        model_info=lambda name, revision, **_: Mock(
            sha=f"at {revision}", siblings=[Mock(rfilename="pytorch_model.bin", blob_id=blobs[revision])]
        )
    )
    api.get_repo_discussions.return_value = offers = [Mock(git_reference=f"refs/pr/{n}") for n in (1, 2)]
    monkeypatch.setattr("huggingface_hub.HfApi", lambda: api)
    monkeypatch.setattr(Checkpoint, "file", lambda *_: None)
    assert conversion.commit_with_safetensors(Checkpoint("some/model", "main")) == "at refs/pr/2"
    assert api.get_repo_discussions.call_args.kwargs["author"] == "SFconvertbot"
    offers.pop()
    with pytest.raises(InputError, match="pickles are never loaded"):
        conversion.commit_with_safetensors(Checkpoint("some/model", "main"))


def test_a_models_own_code_runs_only_when_trusted(tmp_path):
    tiny.save(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="--trust-remote-code"):
        loaded(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_hub_kernels_are_asked_for_only_when_trusted(tiny_model, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", asked := Mock())
    loaded(tiny_model), loaded(tiny_model, trusted=True)
    assert [call.args[0] for call in asked.call_args_list] == [False, True]
    assert "USE_HUB_KERNELS" not in os.environ


def test_a_config_cannot_name_a_hub_kernel(tmp_path, monkeypatch):
    tiny.save(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    names = dict.fromkeys(["attn_implementation", "_attn_implementation"], "someone/kernel")
    (tmp_path / "config.json").write_text(json.dumps(config | names))
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", fetch := Mock())
    assert loaded(tmp_path).native_attention == "sdpa" and not fetch.called


def test_a_gpu_that_cannot_be_used_is_said(tiny_model, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(Progress, "note", note := Mock())
    served(tiny_model, root=tmp_path)
    assert "a GPU that torch can't use" in note.call_args.args[0]
    with pytest.raises(InputError, match="0 usable CUDA"):
        devices.device("cuda:0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.unusable_gpu() is None


def test_apples_gpu_is_chosen_where_it_works(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *_: True)
    monkeypatch.setattr(torch, "ones", Mock())
    assert (devices.device("auto"), devices.dtype("auto")) == ("mps", "bfloat16")
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("no kernels")))
    assert (devices.device("auto"), devices.dtype("auto")) == ("cpu", "float32")


def test_the_workers_device_picks_the_number_type(tiny_model, monkeypatch):
    class WithGpus(Workers):
        remote = True

        def map(self, *arguments):
            with monkeypatch.context() as patch:
                patch.setattr(devices, "dtype", lambda _: "bfloat16")
                return list(super().map(*arguments))

    settings = ModelSettings(name=str(tiny_model), device="cpu")
    assert Capture(settings, workers=WithGpus()).settings.dtype == "bfloat16"
    assert Capture(settings).settings.dtype == "float32"


def test_concurrent_loads_leave_weight_tying_enabled(tmp_path, monkeypatch):
    tiny.save(tmp_path, tie_word_embeddings=True)
    post_init = transformers.LlamaForCausalLM.post_init
    # Registers the original with monkeypatch, so that a failure does not affect later tests.
    monkeypatch.setattr(transformers.PreTrainedModel, "tie_weights", transformers.PreTrainedModel.tie_weights)

    def post_init_slowly(network):
        time.sleep(0.4)
        post_init(network)

    def load_after_delay(delay_seconds):
        time.sleep(delay_seconds)
        return loaded(tmp_path)

    monkeypatch.setattr(transformers.LlamaForCausalLM, "post_init", post_init_slowly)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(load_after_delay, [0, 0.2]))
    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert network.lm_head.weight is network.model.embed_tokens.weight
