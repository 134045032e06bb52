"""Turns a SmolLM2 checkpoint into the GGUF file that llama.cpp loads. It needs no PyTorch."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

FILES = ("config.json", "tokenizer.json", "model.safetensors")
_QUANTISED = gguf.GGMLQuantizationType.Q8_0


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    _describe(writer, config, head_size)
    _add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_bytes()))
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in _tensors(folder / "model.safetensors"):
        stem = name.removesuffix(".weight")
        if stem.endswith(("q_proj", "k_proj")):
            values = values[_paired_rows(len(values), head_size)]
        data, kind = (gguf.quantize(values, _QUANTISED), _QUANTISED) if values.ndim > 1 else (values, None)
        writer.add_tensor(f"{renamed[stem]}.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, config: dict, head_size: int) -> None:
    setters = {
        "bos_token_id": writer.add_bos_token_id,
        "eos_token_id": writer.add_eos_token_id,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
        "vocab_size": writer.add_vocab_size,
    }
    for key, add in setters.items():
        add(config[key])
    writer.add_rope_dimension_count(head_size)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens, kinds = [""] * len(ids), [gguf.TokenType.NORMAL] * len(ids)
    for token, number in ids.items():
        tokens[number] = token
    for added in tokenizer["added_tokens"]:
        if added["special"]:
            kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE.
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) if type(pair) is list else pair for pair in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)


def _tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """A safetensors file is a length, a JSON index of that length, and the data."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        index, data_start = json.loads(file.read(length)), file.tell()
        index.pop("__metadata__", None)
        for name, entry in index.items():
            if entry["dtype"] != "BF16":
                raise SystemExit(f"{path}: {name} is {entry['dtype']}, and only BF16 can be converted.")
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            # numpy has no bfloat16, which is the upper half of a float32.
            halves = np.zeros(((end - start) // 2, 2), "<u2")
            halves[:, 1] = np.frombuffer(file.read(end - start), "<u2")
            yield name, halves.view("<f4").reshape(entry["shape"])


def _paired_rows(rows: int, head_size: int) -> list[int]:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    half = head_size // 2
    return [head + i + side for head in range(0, rows, head_size) for i in range(half) for side in (0, half)]
