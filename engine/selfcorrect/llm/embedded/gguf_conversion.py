"""Llama-architecture safetensors to GGUF, with numpy alone and one tensor in memory at a time.

A Hugging Face tokenizer, as llama.cpp wants it described.

Reading safetensors. The format's own library cannot give bfloat16 to numpy.
"""

import json
import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from gguf import GGUFWriter, TokenType
from numpy.typing import NDArray

from selfcorrect.core.events import Emit, Progress

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    path: Path
    offset: int

    def read_rows(self, start: int, stop: int) -> NDArray[np.float32]:
        stored, width = np.dtype(_STORED_AS[self.dtype]), math.prod(self.shape[1:])
        count = min(stop, self.shape[0]) - start
        raw = np.fromfile(self.path, stored, count * width, offset=self.offset + start * width * stored.itemsize)
        # A bfloat16 is the upper half of a float32.
        values = (raw.astype(np.uint32) << 16).view(np.float32) if self.dtype == "BF16" else raw.astype(np.float32)
        return values.reshape(count, *self.shape[1:])


def read_tensors(path: Path) -> list[Tensor]:
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > path.stat().st_size:
            raise ValueError("not safetensors")
        header = json.loads(stream.read(length))
    header.pop("__metadata__", None)
    return [
        Tensor(name, tuple(entry["shape"]), entry["dtype"], path, 8 + length + entry["data_offsets"][0])
        for name, entry in header.items()
    ]


# llama.cpp knows each way of splitting text by a name. A wrong one would give a model that runs, and is worse.
_SPLITTERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}


class UnsupportedModel(Exception):
    """Why a model cannot be converted."""


class Vocabulary:
    def __init__(self, tokenizer: dict[str, Any], options: dict[str, Any], size: int) -> None:
        first = tokenizer.get("pre_tokenizer") or {}
        steps = tuple(step.get("type") for step in first.get("pretokenizers", [first]))
        if tokenizer["model"].get("type") != "BPE" or steps not in _SPLITTERS:
            raise UnsupportedModel("only tokenizers like those of SmolLM and GPT-2 can be converted")
        if not isinstance(options.get("chat_template"), str):
            raise UnsupportedModel("it has no chat template, so it is no instruct model")
        self._splitter, self._options, self._size = _SPLITTERS[steps], options, size
        self._merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
        self._tokens = {number: (text, TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
        for added in tokenizer.get("added_tokens", ()):
            kind = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
            self._tokens[added["id"]] = added["content"], kind

    def write_metadata(self, writer: GGUFWriter) -> None:
        tokens = [self._tokens.get(number, (f"[PAD{number}]", TokenType.UNUSED)) for number in range(self._size)]
        texts = [text for text, _ in tokens]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._splitter)
        writer.add_token_list(texts)
        writer.add_token_types([kind for _, kind in tokens])
        writer.add_token_merges(self._merges)
        writer.add_add_bos_token(bool(self._options.get("add_bos_token")))
        writer.add_chat_template(self._options["chat_template"])
        roles = {
            "bos_token": writer.add_bos_token_id,
            "eos_token": writer.add_eos_token_id,
            "unk_token": writer.add_unk_token_id,
            "pad_token": writer.add_pad_token_id,
        }
        for role, add in roles.items():
            if token := self._options.get(role):
                add(texts.index(token if isinstance(token, str) else token["content"]))


_QUANTISATIONS = ("Q4_0", "Q8_0", "F16")  # gguf cannot write the K kinds
_BLOCK = 32


class LlamaConverter:
    """Raises `Unsupported` for what it would get wrong."""

    def __init__(
        self, name: str, config: dict[str, Any], tokenizer: dict[str, Any], options: dict[str, Any], quantisation: str
    ) -> None:
        if config.get("model_type") != "llama":
            raise UnsupportedModel(
                f"its architecture is {config.get('model_type')!r}, and only 'llama' can be converted"
            )
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        if rope.get("rope_type", rope.get("type", "default")) != "default" or "quantization_config" in config:
            raise UnsupportedModel("it has scaled positions or quantised weights")
        if quantisation not in _QUANTISATIONS:
            raise UnsupportedModel(f"{quantisation} is none of {', '.join(_QUANTISATIONS)}")
        self._name, self._config, self._kind = name, config, Kind[quantisation]
        self._theta = float(rope.get("rope_theta") or config.get("rope_theta", 10_000))
        self._heads = config["num_attention_heads"]
        self._head_size = config.get("head_dim") or config["hidden_size"] // self._heads
        self._vocabulary = Vocabulary(tokenizer, options, config["vocab_size"])

    def estimate_size(self, size: int) -> int:
        """Roughly, for 16-bit weights."""
        weights, block_bytes = gguf.GGML_QUANT_SIZES[self._kind]
        return int(1.05 * size / 2 * block_bytes / weights)

    def write(self, weights: list[Path], target: Path, emit: Emit) -> None:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        tensors = {}
        for tensor in (tensor for path in weights for tensor in read_tensors(path) if "inv_freq" not in tensor.name):
            if not (name := names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))):
                raise UnsupportedModel(f"a Llama has no tensor {tensor.name!r}")
            tensors[name] = tensor
        with closing(gguf.GGUFWriter(target, "llama")) as writer:
            self._describe(writer)
            sizes = {name: self._declare(writer, name, tensor) for name, tensor in tensors.items()}
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            done = 0
            for name, tensor in tensors.items():
                writer.write_tensor_data(self._quantised(name, tensor))
                done += sizes[name]
                emit(Progress(f"Converting {self._name}", done, sum(sizes.values())))

    def _describe(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_name(self._name)
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{self._kind.name}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(config.get("num_key_value_heads") or self._heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(self._theta)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        self._vocabulary.write_metadata(writer)

    def _kind_of(self, name: str, tensor: Tensor) -> Kind:
        if len(tensor.shape) == 1:
            return Kind.F32
        if self._kind == Kind.F16 or tensor.shape[-1] % _BLOCK:
            return Kind.F16
        # These two choose the next token, and suffer most from few bits.
        return Kind.Q8_0 if name in ("token_embd.weight", "output.weight") else self._kind

    def _declare(self, writer: gguf.GGUFWriter, name: str, tensor: Tensor) -> int:
        kind = self._kind_of(name, tensor)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
        return size

    def _quantised(self, name: str, tensor: Tensor) -> NDArray[Any]:
        step = 32 * self._head_size  # whole heads
        slices = (tensor.read_rows(start, start + step) for start in range(0, tensor.shape[0], step))
        if ".attn_q." in name or ".attn_k." in name:
            slices = (self._interleaved(rows) for rows in slices)
        return np.concatenate([gguf.quants.quantize(rows, self._kind_of(name, tensor)) for rows in slices])

    def _interleaved(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Hugging Face rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
        return rows.reshape(-1, 2, self._head_size // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
