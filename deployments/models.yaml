# yaml-language-server: $schema=models.schema.json
#
# The models that `onnxship nightly` keeps released. The keys are the options of `onnxship run`, with
# underscores. Paths are relative to this file, and {model} stands for an entry's name.

defaults:
  out: releases/{model}
  # push: ./shipped/{model}    # or s3://bucket/{model}, models:/{model}, your-namespace/{model}-onnx

models:
  sentiment:
    source: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    # data: data/dev.jsonl
    # variants: [fp32, int8]
    # budget: {agreement: 0.99}
