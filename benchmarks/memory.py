"""The peak memory of whole runs: of large models, of a part as its model deepens, and as rows grow.

The models are generated, with random weights. The Llama needs about 65 GB of disk.
"""

import argparse
import json
import os
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers
from measuring import measure, prefect_server

from onnxship.core.manifest import Manifest
from onnxship.data import builtin
from onnxship.release.tables import describe_recipe
from support import checkpoints


def run(source, scratch, *options):
    """The peak, the release and the manifest."""
    os.environ["ONNXSHIP_HOME"] = str(scratch / "home")
    out = scratch / f"{source.name}-release"
    peak = measure(sys.executable, "-m", "onnxship", "run", source, "--out", out, *options)[1]
    return peak, out, Manifest.model_validate_json((out / "onnxship.json").read_text())


def encoder(folder, width, layers):
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": 4 * width}
    config = checkpoints.bert_config(**sizes, num_attention_heads=width // 64)
    transformers.BertModel(config, add_pooling_layer=False).save_pretrained(folder)
    checkpoints.tokenizer().save_pretrained(folder)
    return folder


def large(scratch):
    peak, out, manifest = run(encoder(scratch / "large", 2048, 13), scratch, "--variants", "fp32,int8")
    fp32, int8 = manifest.verdicts
    measure(sys.executable, "-m", "onnxship", "verify", out.rename(scratch / "moved"))
    print(
        f"fp32 {fp32.size_bytes / 1e9:.2f} GB and int8 {int8.size_bytes / 1e9:.2f} GB verify after a move. "
        f"The peak is {peak / fp32.size_bytes:.2f} times the fp32 size."
    )


def llama(scratch):
    """3 billion parameters in bf16. Few and short rows save time, and the weights set the peak."""
    sizes = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28}
    heads = {"num_attention_heads": 24, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(**sizes, **heads)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16")
    # Random layers that outweigh their input magnify any rounding, which the gate rightly refuses.
    model.get_input_embeddings().weight.data *= 400
    model.save_pretrained(source := scratch / "llama")
    checkpoints.tokenizer().save_pretrained(source)
    size = 4 * model.num_parameters()
    del model
    peak, _, manifest = run(source, scratch, "--variants", "q4", "--max-samples", 2, "--max-length", 32)
    (q4,) = (verdict for verdict in manifest.verdicts if verdict.released)
    print(f"{size / 1e9:.1f} GB in fp32 ship as {q4.size_bytes / 1e9:.2f} GB: {describe_recipe(q4.recipe)}")
    print(f"The peak is {peak / size:.2f} times the fp32 size.", manifest.durations, q4.figures[0])


def part(scratch):
    for layers in (2, 40):
        config = transformers.LlamaConfig(hidden_size=1024, intermediate_size=2048, num_hidden_layers=layers)
        transformers.LlamaForCausalLM(config).save_pretrained(source := scratch / f"layers-{layers}")
        size = (source / "model.safetensors").stat().st_size
        peak = run(source, scratch, "--part", "embeddings")[0]
        print(f"The table of {layers} layers ({size / 1e6:.0f} MB in all) peaks at {peak / 1e6:.0f} MB.")


def rows(scratch):
    source, words = encoder(scratch / "small", 256, 2), " ".join(builtin.sentences()).split()
    for count in (500, 5000):
        texts = (" ".join(random.Random(seed).choices(words, k=30)) for seed in range(count))
        (scratch / "rows.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        peak = run(source, scratch, "--data", scratch / "rows.jsonl", "--max-samples", count)[0]
        print(f"{count} rows peak at {peak / 1e6:.0f} MB.")


def main():
    checks = {check.__name__: check for check in (large, llama, part, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=checks, default=list(checks))
    with prefect_server():
        for name in parser.parse_args().checks:
            with TemporaryDirectory() as scratch:
                checks[name](Path(scratch))


if __name__ == "__main__":
    main()
