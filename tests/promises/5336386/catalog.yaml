defaults:
  variants: fp32
  threads: 1

models:
  built-in-texts: {source: checkpoints/classifier}
  # The fingerprint leaves defaults out, so a default that moves makes this entry differ.
  defaults-spelt-out:
    source: checkpoints/classifier
    opset: 18
    name: model
    share_rows: 0
    max_samples: 1000
    seed: 0
    goal: latency
    search_seconds: 300
    target: server
    provider: CPU
  texts: {source: checkpoints/classifier, data: data/texts.jsonl, push: acme/texts}
  pairs: {source: checkpoints/classifier, data: data/pairs.jsonl}
  labelled:
    source: checkpoints/classifier
    data: data/labelled.csv
    columns: {text: body}
    task: text-classification
    variants: [int8, fp32]
    budget: {agreement: 50%, minority_agreement: 0, margin_error: 1}
    opset: 17
    max_length: 32
    name: mood
    metadata: {team: search}
    share_rows: 1
    max_samples: 16
    seed: 7
    goal: size
    batch: 2x16
    search_seconds: 5
    oldest_runtime: "1.20"
    max_size: 50
  tags: {source: checkpoints/tagger, data: data/tags.jsonl, target: android}
  prompts: {source: checkpoints/writer, data: data/texts.jsonl}
  clips: {source: checkpoints/listener, data: data/clips.jsonl}
  built-in-clips: {source: checkpoints/listener}
  pictures: {source: checkpoints/viewer, data: data/pictures}
  built-in-pictures: {source: checkpoints/viewer}
  table: {source: checkpoints/classifier, part: embeddings}
  preprocess:
    source: checkpoints/classifier
    data: data/texts.jsonl
    preprocess: tokenizing/preprocess.py:preprocess
    include: [NOTICE.txt]
  factory: {source: checkpoints/own-format.pt, data: data/clips, factory: network/factory.py:build}
  # Each of these was published over `texts`, and then rolled back.
  held-weights: {source: checkpoints/retrained, data: data/texts.jsonl, push: acme/held-weights}
  held-settings: {source: checkpoints/classifier, data: data/texts.jsonl, seed: 5, push: acme/held-settings}
