#!/usr/bin/env bash
# Put a token classifier with a tokenizer of its own into an Android app's assets.
#
#   export.sh CHECKPOINT ROWS.jsonl app/src/main/assets
set -euo pipefail
onnxship run "$1" --data "$2" --copy-to "$3" --name tagger \
    --target android --max-length 32 --max-size 20 --share-rows 1 \
    --preprocess "$(dirname "$0")/char_tokenizer.py:preprocess" --include "$1/chars.txt" \
    --paths recommended=model.onnx --paths chars.txt=chars.txt --paths config.json=config.json
