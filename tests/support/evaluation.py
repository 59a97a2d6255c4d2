"""The real models that generate, and the rows of the evaluation sets that suit each."""

import json
from dataclasses import dataclass
from pathlib import Path

from support.steps import write_rows

ROWS = 100


@dataclass(frozen=True)
class Model:
    repo: str
    data: str
    variants: str = "fp32,int8"
    prefix: str = ""

    def options(self, data, scratch):
        rows = Path(data, self.data)
        if self.prefix:
            texts = (json.loads(line)["text"] for line in rows.read_text().splitlines())
            rows = write_rows(scratch / "rows.jsonl", [{"text": self.prefix + text} for text in texts])
        return {"data": rows, "max_samples": ROWS, "variants": self.variants}


GENERATING = {
    "distilgpt2": Model("distilbert/distilgpt2", "text/wikitext2.jsonl", "fp32,int8,q4"),
    "smollm": Model("HuggingFaceTB/SmolLM2-135M-Instruct", "text/wikitext2.jsonl", "fp32,int8,q4"),
    "t5": Model("google-t5/t5-small", "stsb/test.jsonl", prefix="translate English to German: "),
    "whisper": Model("openai/whisper-tiny", "speech/librispeech.jsonl"),
}
