"""What a sentence-transformers checkpoint says beside its weights, read as that library reads it.

A setting that changes the answer is either repeated by us, or refused here by its name.
"""

import json
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.model_files import (
    ENCODER_SETTINGS,
    SENTENCE_SETTINGS,
    WITHOUT_A_LIMIT,
    module_kinds,
    read_json,
    read_modules,
)

TOKENS, SENTENCE, SCORES = "token_embeddings", "sentence_embedding", "scores"
"""The tensors that the modules read and write. The first two are also the names of our outputs."""
ENCODERS = ("Transformer", "MLMTransformer")
FOLLOWERS = ("Pooling", "SpladePooling", "Dense", "LayerNorm", "Normalize", "Dropout", "LogitScore")
ENCODER_TASKS = {
    "feature-extraction": ("AutoModel", "last_hidden_state", TOKENS),
    "fill-mask": ("AutoModelForMaskedLM", "logits", TOKENS),
    "text-generation": ("AutoModelForCausalLM", "logits", "causal_logits"),
    "sequence-classification": ("AutoModelForSequenceClassification", "logits", SCORES),
}
"""For each `transformer_task`: the class that is loaded, its output, and the modules' name for that."""
TOKENIZER_ARGUMENTS = ("processor_kwargs", "tokenizer_args")
REPEATED = {"max_seq_length", "do_lower_case", "transformer_task", "modality_config", "module_output_name"}
REPEATED |= {"processing_kwargs", *TOKENIZER_ARGUMENTS}
WITHOUT_EFFECT = {
    *("backend", "unpad_inputs", "dtype", "torch_dtype", "attn_implementation", "add_pooling_layer"),
    *("use_cache", "trust_remote_code", "padding", "pad_to_multiple_of", "return_tensors", "verbose"),
    *("logits_to_keep", "query_length", "document_length"),
}
"""On the answer of encode() or predict(). The release carries them for sentence-transformers."""
LENGTH_OPTIONS = ("max_length", "truncation")
UNCUT = (("truncation", False), ("truncation", "do_not_truncate"))


class SentenceFolder:
    """Without a `folder`, or without its modules.json, this says nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or Path()
        listed = read_modules(folder) if folder else []
        self.modules = [
            (kind, self.folder / it["path"]) for kind, it in zip(module_kinds(listed), listed, strict=True)
        ]
        self.settings: dict[str, Any] = read_json(self.folder / SENTENCE_SETTINGS) if listed else {}
        self._file = next((it for it in ENCODER_SETTINGS if listed and read_json(self.folder / it)), None)
        self.encoder: dict[str, Any] = read_json(self.folder / self._file) if self._file else {}
        self.followers = [kind for kind, _ in self.modules[1:]]
        """The kinds of the modules after the encoder."""
        usual = "fill-mask" if "SpladePooling" in self.followers else "feature-extraction"
        usual = "text-generation" if "LogitScore" in self.followers else usual
        self.task: str = self.encoder.get("transformer_task", usual)
        self.chat: dict[str, Any] | None = self.encoder.get("modality_config", {}).get("message")
        """Where this is set, every text goes through the chat template as a message."""
        self.keeps_suffix = bool(self.chat and self._processing("chat_template").get("restore_suffix", True))
        """Whether a chat that is cut still ends as the template ends."""
        prompts = self.settings.get("prompts") or {}
        self.prompt: str = prompts.get(self.settings.get("default_prompt_name", "")) or ""
        """What goes before every text, unless the caller asks for another prompt."""
        self.has_plain_prompts = any(prompts.values()) and not self.chat
        """Only such a prompt can be left out of the pooling: the library does not look for one in a chat."""

    @property
    def auto_model(self) -> str | None:
        """The class that the modules were put on, if there are any."""
        return ENCODER_TASKS[self.task][0] if self.followers else None

    @property
    def score_count(self) -> int | None:
        """How many scores the modules give, if they are a CrossEncoder's head."""
        for kind, path in reversed(self.modules[1:]):
            config = read_json(path / "config.json")
            if kind == "LogitScore" or config.get("module_output_name") == SCORES:
                return config.get("out_features", 1)
        return None

    @property
    def is_cross_encoder(self) -> bool:
        named = self.settings.get("model_type") == "CrossEncoder" or self.task == "sequence-classification"
        return named or bool(self.score_count)

    @property
    def template_options(self) -> dict[str, Any]:
        ours = {*LENGTH_OPTIONS, "restore_suffix", *WITHOUT_EFFECT}
        return {name: value for name, value in self._processing("chat_template").items() if name not in ours}

    @property
    def call_options(self) -> dict[str, Any]:
        """What the tokenizer is called with."""
        text, common = self._processing("text"), self._processing("common")
        if not self.chat:
            return text | common
        lengths = {
            name: it for name, it in self._processing("chat_template").items() if name in LENGTH_OPTIONS
        }
        return common | text | lengths | {"add_special_tokens": False}

    @property
    def tokenizer_options(self) -> dict[str, Any]:
        """What the tokenizer is loaded with."""
        given = {
            name: it for key in TOKENIZER_ARGUMENTS for name, it in (self.encoder.get(key) or {}).items()
        }
        if side := "left" if self.task == "text-generation" else self.call_options.get("padding_side"):
            given["padding_side"] = side
        return {name: value for name, value in given.items() if name != "trust_remote_code"}

    @property
    def length(self) -> int | None:
        """Where texts are cut, if these files say so. They overrule the tokenizer's own."""
        if ("truncation", self.call_options.get("truncation")) in UNCUT:
            return WITHOUT_A_LIMIT
        own = self.tokenizer_options.get("model_max_length") or self.encoder.get("max_seq_length")
        return self.call_options.get("max_length") or own

    def check(self) -> None:
        for place, (kind, path) in enumerate(self.modules):
            if kind not in (FOLLOWERS if place else ENCODERS):
                raise unsupported(f"a {kind} module")
            if not place and path != self.folder:
                raise unsupported(f"an encoder in the subfolder {path.name}")
        if self.task not in ENCODER_TASKS:
            raise unsupported(f"the transformer_task {self.task}")
        _, output, name = ENCODER_TASKS[self.task]
        call = self.chat or self.encoder.get("modality_config", {}).get("text", {})
        for found, key, usual in (
            (call, "method", "forward"),
            (call, "method_output_name", output),
            (self.encoder, "module_output_name", name),
        ):
            if found.get(key, usual) not in (usual, [usual]):
                raise unsupported(f"the {key} {found[key]}")
        loading = [f"{kind}_{suffix}" for kind in ("model", "config") for suffix in ("args", "kwargs")]
        for found, known in (
            (self.encoder, {*REPEATED, *loading}),
            (self.call_options, {*LENGTH_OPTIONS, "add_special_tokens", "padding_side"}),
            *((self.encoder.get(key) or {}, set()) for key in loading),
        ):
            if unknown := {it for it, value in found.items() if value is not None} - known - WITHOUT_EFFECT:
                raise unsupported(f"the setting {min(unknown)} in {self._file}")
        if self.settings.get("max_active_dims"):
            raise unsupported("max_active_dims")

    def save(self, folder: Path, max_length: int | None) -> None:
        """The encoder's settings with one length. What the tokenizer is loaded with is in its own files."""
        settings = {name: value for name, value in self.encoder.items() if name not in TOKENIZER_ARGUMENTS}
        settings["max_seq_length"] = max_length or WITHOUT_A_LIMIT
        if "processing_kwargs" in settings and max_length and max_length != self.length:
            settings["processing_kwargs"] = {
                kind: {
                    name: it
                    for name, it in options.items()
                    if name != "max_length" and (name, it) not in UNCUT
                }
                for kind, options in (settings["processing_kwargs"] or {}).items()
            }
        text = json.dumps(settings, indent=2, ensure_ascii=False)
        (folder / ENCODER_SETTINGS[0]).write_text(text + "\n", encoding="utf-8")

    def _processing(self, kind: str) -> dict[str, Any]:
        return (self.encoder.get("processing_kwargs") or {}).get(kind) or {}


def unsupported(what: str) -> BadInput:
    return BadInput(
        f"This sentence-transformers model uses {what}, which onnxship cannot repeat. Ship the whole model "
        "with --factory. To export the encoder alone, remove modules.json from a copy of the checkpoint."
    )
