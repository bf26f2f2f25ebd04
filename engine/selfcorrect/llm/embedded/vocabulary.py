"""A Hugging Face tokenizer, as llama.cpp wants it described."""

from typing import Any

from gguf import GGUFWriter, TokenType

# llama.cpp knows each way of splitting text by a name. A wrong one would give a model that runs, and is worse.
_SPLITTERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}


class Unsupported(Exception):
    """Why a model cannot be converted."""


class Vocabulary:
    def __init__(self, tokenizer: dict[str, Any], options: dict[str, Any], size: int) -> None:
        first = tokenizer.get("pre_tokenizer") or {}
        steps = tuple(step.get("type") for step in first.get("pretokenizers", [first]))
        if tokenizer["model"].get("type") != "BPE" or steps not in _SPLITTERS:
            raise Unsupported("only tokenizers like those of SmolLM and GPT-2 can be converted")
        if not isinstance(options.get("chat_template"), str):
            raise Unsupported("it has no chat template, so it is no instruct model")
        self._splitter, self._options, self._size = _SPLITTERS[steps], options, size
        self._merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
        self._tokens = {number: (text, TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
        for added in tokenizer.get("added_tokens", ()):
            kind = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
            self._tokens[added["id"]] = added["content"], kind

    def describe(self, writer: GGUFWriter) -> None:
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
