"""CTC transcripts. The vocabulary is read from its file, so phoneme models need no phonemizer."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.model_files import LANGUAGE_MODEL, read_json
from onnxship.data.labels import LabelMatcher, count_unknown
from onnxship.data.row import Row
from onnxship.gate.measures.transcripts import Transcripts
from onnxship.pipelines.base.example import Example
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.sound import SpeechReader

SPECIAL = re.compile(r"</?s>|<pad>|\[PAD\]|<blank>")
GREEDY = """\
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
print(tokenizer.batch_decode(outputs["logits"].argmax(-1)))"""
WITH_LANGUAGE_MODEL = """  # Without the n-gram model.
try:
    decoder = transformers.Wav2Vec2ProcessorWithLM.from_pretrained(folder)
    print(decoder.decode(outputs["logits"][0]).text)  # With it, as the checkpoint transcribes.
except ImportError:
    print("The checkpoint decodes with language_model/. For that, install pyctcdecode and kenlm.")"""
TOKENS = """\
import itertools, json
with open(f"{folder}/vocab.json", encoding="utf-8") as file:
    tokens = {index: token for token, index in json.load(file).items()}
ids = [i for i, _ in itertools.groupby(outputs["logits"][0].argmax(-1)) if i != config.pad_token_id]
print(" ".join(tokens.get(i, "?") for i in ids))"""


class SpeechRecognition(Head):
    name = "automatic-speech-recognition"
    reads = SpeechReader
    architectures = ("ForCTC",)
    auto_model = "AutoModelForCTC"
    weight_names = ("lm_head", "ctc_head")
    truths = ("text",)

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        return not config.get("is_encoder_decoder")

    def check_files(self, names: Collection[str]) -> None:
        if not self._vocabulary:
            raise BadInput(
                f"{self.files.source} has no vocab.json, so its scores cannot be turned into text. "
                "Name its tokenizer with --processor, or save it there with save_pretrained()."
            )

    @cached_property
    def measure(self) -> Transcripts:
        pieces = ["<unk>"] * max(self.config.get("vocab_size", 0), max(self._vocabulary.values()) + 1)
        for token, index in self._vocabulary.items():
            silent = index == self.config.get("pad_token_id", 0) or SPECIAL.fullmatch(token)
            pieces[index] = "" if silent else " " if token == self._delimiter else token.replace("▁", " ")
        phonemes = "Phoneme" in (self._tokenizer_config.get("tokenizer_class") or "")
        return Transcripts(pieces=pieces, has_words=not phonemes and any(" " in piece for piece in pieces))

    @property
    def example(self) -> Example:
        words = GREEDY + WITH_LANGUAGE_MODEL if self._has_language_model else GREEDY
        return Example(show_answer=words if self.measure.has_words else TOKENS)

    @property
    def untested(self) -> list[str]:
        if self._has_language_model:
            return ["decoding with its n-gram model: the figures are of greedy transcripts"]
        return []

    def label_of(self, row: Row, given: Any, classes: LabelMatcher) -> str | None:
        """For a model without words, a label is scored only if it is written in the model's own tokens."""
        text = row.optional_text("text")
        if text is None or self.measure.has_words:
            return text
        for tokens in (text.split(), list("".join(text.split()))):
            if all(token in self._vocabulary for token in tokens):
                return " ".join(tokens)
        count_unknown(classes.unknown, text)
        return None

    def truth(self, sample: Sample[Any], batch: Encoded) -> Any:
        return None if batch.cut else sample.label

    def save_files(self, folder: Path) -> None:
        """wav2vec2's tokenizers save no tokenizer.json, and transformers.js loads nothing else."""
        from tokenizers import Tokenizer, decoders, models

        kind, path = self._tokenizer_config.get("tokenizer_class") or "Wav2Vec2", folder / "tokenizer.json"
        if kind.startswith("Wav2Vec2") and not path.exists():
            tokens = {index: token for token, index in self._vocabulary.items()}
            tokenizer = Tokenizer(models.BPE(self._vocabulary, merges=[]))
            blank = tokens.get(self.config.get("pad_token_id", 0), "<pad>")
            tokenizer.decoder = decoders.CTC(blank, self._delimiter or "|")
            tokenizer.save(str(path))

    @property
    def _has_language_model(self) -> bool:
        needed = ("alphabet.json", f"{LANGUAGE_MODEL}/attrs.json")
        return all((self.folder / name).exists() for name in needed)

    @cached_property
    def _delimiter(self) -> str | None:
        token = self._tokenizer_config.get("word_delimiter_token", "|")
        return token["content"] if isinstance(token, dict) else token

    @cached_property
    def _tokenizer_config(self) -> dict[str, Any]:
        return read_json(self.folder / "tokenizer_config.json")

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        vocabulary = read_json(self.folder / "vocab.json")
        vocabulary = vocabulary or read_json(self.folder / "tokenizer.json").get("model", {}).get("vocab", {})
        if isinstance(vocabulary, list):
            return {entry[0]: index for index, entry in enumerate(vocabulary)}
        if any(isinstance(entry, dict) for entry in vocabulary.values()):  # One vocabulary a language.
            return vocabulary.get(self._tokenizer_config.get("target_lang"), {})
        return vocabulary
