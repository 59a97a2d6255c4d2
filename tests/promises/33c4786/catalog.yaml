# Only what is new, and the entries whose files are kept whole. The catalog of 5336386 has the others.
defaults:
  variants: fp32
  threads: 1

models:
  texts: {source: checkpoints/classifier, data: data/texts.jsonl, push: acme/texts}
  labelled:
    source: checkpoints/classifier
    data: data/labelled.csv
    columns: {text: body}
    variants: [int8, fp32]
    budget: {agreement: 50%, minority_agreement: 0, margin_error: 1}
    search_seconds: 5
    runner: [onnxruntime, openvino]
  prompts: {source: checkpoints/writer, data: data/texts.jsonl, target: genai}
  factory: {source: checkpoints/own-format.pt, data: data/clips, factory: network/factory.py:build}
  # This was published over `texts`, and then rolled back.
  held-weights: {source: checkpoints/retrained, data: data/texts.jsonl, push: acme/held-weights}
