"""Llama-architecture safetensors to GGUF, with numpy alone and one tensor in memory at a time."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

from selfcorrect.core.events import Emit, Progress
from selfcorrect.llm.embedded.tensors import Tensor, read_tensors
from selfcorrect.llm.embedded.vocabulary import Unsupported, Vocabulary

_QUANTISATIONS = ("Q4_0", "Q8_0", "F16")  # gguf cannot write the K kinds
_BLOCK = 32


class Llama:
    """Raises `Unsupported` for what it would get wrong."""

    def __init__(
        self, name: str, config: dict[str, Any], tokenizer: dict[str, Any], options: dict[str, Any], quantisation: str
    ) -> None:
        if config.get("model_type") != "llama":
            raise Unsupported(f"its architecture is {config.get('model_type')!r}, and only 'llama' can be converted")
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        if rope.get("rope_type", rope.get("type", "default")) != "default" or "quantization_config" in config:
            raise Unsupported("it has scaled positions or quantised weights")
        if quantisation not in _QUANTISATIONS:
            raise Unsupported(f"{quantisation} is none of {', '.join(_QUANTISATIONS)}")
        self._name, self._config, self._kind = name, config, Kind[quantisation]
        self._theta = float(rope.get("rope_theta") or config.get("rope_theta", 10_000))
        self._heads = config["num_attention_heads"]
        self._head_size = config.get("head_dim") or config["hidden_size"] // self._heads
        self._vocabulary = Vocabulary(tokenizer, options, config["vocab_size"])

    def size_from(self, size: int) -> int:
        """Roughly, for 16-bit weights."""
        weights, block_bytes = gguf.GGML_QUANT_SIZES[self._kind]
        return int(1.05 * size / 2 * block_bytes / weights)

    def write(self, weights: list[Path], target: Path, emit: Emit) -> None:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        tensors = {}
        for tensor in (tensor for path in weights for tensor in read_tensors(path) if "inv_freq" not in tensor.name):
            if not (name := names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))):
                raise Unsupported(f"a Llama has no tensor {tensor.name!r}")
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
        self._vocabulary.describe(writer)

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
        slices = (tensor.rows(start, start + step) for start in range(0, tensor.shape[0], step))
        if ".attn_q." in name or ".attn_k." in name:
            slices = (self._interleaved(rows) for rows in slices)
        return np.concatenate([gguf.quants.quantize(rows, self._kind_of(name, tensor)) for rows in slices])

    def _interleaved(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Hugging Face rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
        return rows.reshape(-1, 2, self._head_size // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
