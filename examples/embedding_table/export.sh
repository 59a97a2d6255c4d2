#!/usr/bin/env bash
# Export only the input embedding table of a language model. Further arguments go to `onnxship run`.
#
#   export.sh HuggingFaceTB/SmolLM2-135M-Instruct
set -euo pipefail
model=$1
shift
onnxship run "$model" --part embeddings --name embeddings --variants fp32,int8 \
    --paths int8=embedding.int8.onnx --metadata role=prompt-encoder "$@"
