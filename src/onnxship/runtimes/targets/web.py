"""transformers.js in a browser."""

import json
from pathlib import Path
from typing import Any

from onnxship.core.model_files import read_json
from onnxship.runtimes.target import Target


class Web(Target):
    name = "web"
    untested = "a browser, with WebAssembly or WebGPU"
    library = "transformers.js"
    single_file = True
    oldest_runtime: str | None = "1.21"

    def adapt_tokenizer(self, tokenizer: Any, folder: Path) -> None:
        """transformers.js does not know the default special tokens of a tokenizer's class."""
        path = folder / "tokenizer_config.json"
        config = tokenizer.special_tokens_map | read_json(path)
        path.write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    def add_companions(self, folder: Path) -> None:
        """transformers.js does not look inside processor_config.json."""
        nested, path = read_json(folder / "processor_config.json"), folder / "preprocessor_config.json"
        if (config := nested.get("feature_extractor") or nested.get("image_processor")) and not path.exists():
            path.write_text(
                json.dumps({"processor_class": nested.get("processor_class"), **config}, indent=2) + "\n"
            )
