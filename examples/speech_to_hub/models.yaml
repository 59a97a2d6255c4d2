defaults:
  push: your-namespace/{model}-onnx
  variants: [fp32, optimized]
  paths: {recommended: model.onnx}  # Clients load this, beside vocab.json and config.json.

models:
  english:
    source: facebook/wav2vec2-base-960h
  phonemes:
    source: facebook/wav2vec2-lv-60-espeak-cv-ft
    # With clips of your own, int8 can be held to them:
    # data: clips.jsonl
    # variants: [fp32, optimized, int8]
