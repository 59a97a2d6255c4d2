"""A project's own tokenizer: one token a character, and no Hugging Face class."""

from functools import cache
from pathlib import Path


class CharTokenizer:
    def __init__(self, vocabulary: Path):
        tokens = vocabulary.read_text(encoding="utf-8").splitlines()
        self.ids = {token: index for index, token in enumerate(tokens)}

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(token, self.ids["[UNK]"]) for token in ("[CLS]", *text, "[SEP]")]


load = cache(CharTokenizer)


def preprocess(row: dict, checkpoint: Path) -> dict:
    """What `--preprocess` calls. onnxship cuts and pads the ids, and adds the attention mask."""
    tensors = {"input_ids": load(checkpoint / "chars.txt").encode(row["text"])}
    if "tags" in row:
        tensors["labels"] = [-100, *row["tags"], -100]
    return tensors
