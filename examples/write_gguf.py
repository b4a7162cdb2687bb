"""Writes SmolLM2, or another model of its architecture and tokenizer, as a file that `llama-server` loads.

python examples/write_gguf.py smol-16.gguf
python examples/write_gguf.py smol-8.gguf --bits 8
llama-server --model smol-16.gguf --port 8080
"""

import argparse
import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

import dpaudit

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = {16: gguf.GGMLQuantizationType.F16, 8: gguf.GGMLQuantizationType.Q8_0}


def write(path: Path, bits: int = 16, model: str = MODEL) -> None:
    file_patterns = ["config.json", "token*.json", "model.safetensors"]
    with dpaudit.limit_hub_timeouts():
        folder = Path(snapshot_download(model, allow_patterns=file_patterns))
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        weights = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleaved(weights, config["hidden_size"] // config["num_attention_heads"])
        kind = FORMATS[bits] if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokens, types = zip(*vocabulary(json.loads((folder / "tokenizer.json").read_text())), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def vocabulary(tokenizer: dict) -> list[tuple[str, gguf.TokenType]]:
    special = {token["content"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"]
    return [
        (token, gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL)
        for token in sorted(ids, key=ids.get)
    ]


def interleaved(weights: np.ndarray, head_width: int) -> np.ndarray:
    """transformers rotates each head's first half against its second, and llama.cpp rotates neighbours."""
    return weights.reshape(-1, 2, head_width // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("--bits", type=int, choices=FORMATS, default=16)
    parser.add_argument("--model", default=MODEL)
    write(**vars(parser.parse_args()))
