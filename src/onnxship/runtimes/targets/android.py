"""ONNX Runtime inside a phone app."""

import platform
from pathlib import Path

from onnxship.core.manifest import Machine
from onnxship.core.model_files import read_json
from onnxship.runtimes.other_cpus import Arm64
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target


class Android(Target):
    name = "android"
    untested = "a phone, and its accelerators"
    fixed_shapes = True
    single_file = True
    oldest_runtime: str | None = "1.17"

    def runners(self, machine: Machine) -> list[Runner]:
        is_arm = platform.machine() in ("aarch64", "arm64")
        return [*super().runners(machine), *([] if is_arm else [Arm64(machine.threads)])]

    def add_companions(self, folder: Path) -> None:
        """The WordPiece tokenizers of apps read one token a line."""
        tokenizer = read_json(folder / "tokenizer.json")
        if tokenizer.get("model", {}).get("type") == "WordPiece":
            tokens = {index: token for token, index in tokenizer["model"]["vocab"].items()}
            tokens |= {added["id"]: added["content"] for added in tokenizer.get("added_tokens", [])}
            lines = (tokens.get(index, f"[unused-{index}]") for index in range(max(tokens) + 1))
            (folder / "vocab.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
