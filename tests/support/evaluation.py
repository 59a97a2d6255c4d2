"""The real models that generate, and the rows of the evaluation sets that suit each."""

import json
from pathlib import Path

from support.steps import write_rows

GENERATING = {
    "distilgpt2": ("distilbert/distilgpt2", "text/wikitext2"),
    "smollm": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text/wikitext2"),
    "t5": ("google-t5/t5-small", "translation"),
    "whisper": ("openai/whisper-tiny", "speech/librispeech"),
}


def rows_file(data, name, scratch):
    if name != "translation":
        return Path(data, f"{name}.jsonl")
    sentences = (json.loads(line)["text"] for line in Path(data, "stsb/test.jsonl").read_text().splitlines())
    return write_rows(
        scratch / "rows.jsonl", [{"text": f"translate English to German: {text}"} for text in sentences]
    )
