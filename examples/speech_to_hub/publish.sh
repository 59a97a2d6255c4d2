#!/usr/bin/env bash
# Publish one CTC speech model to the private repo NAMESPACE/<its name>-onnx.
# The token comes from HF_TOKEN or from `hf auth login`. Further arguments go to `onnxship run`.
#
#   publish.sh NAMESPACE MODEL [--data clips.jsonl] [--variants fp32,optimized,int8]
set -euo pipefail
namespace=$1 model=$2
shift 2
onnxship run "$model" --variants fp32,optimized --push "$namespace/$(basename "$model")-onnx" "$@"
