"""Stand in for a fine-tuning run: fit a linear head that tells speakers apart on frozen wav2vec2 weights.

    python fit_head.py CLIPS.jsonl FOLDER

The rows need `audio` (16 kHz mono) and `speaker`. Writes the checkpoint FOLDER/speakers, and
FOLDER/dev.jsonl with the clips that the head was not fitted on.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import soundfile
import torch
from transformers import AutoFeatureExtractor, Wav2Vec2ForSequenceClassification

BASE = "facebook/wav2vec2-base-960h"
FITTED_SECONDS = 4

clips_file, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
clips = defaultdict(list)
for row in map(json.loads, clips_file.read_text().splitlines()):
    clips[row["speaker"]].append(clips_file.parent / row["audio"])
speakers = sorted(speaker for speaker in clips if len(clips[speaker]) >= 4)

extractor = AutoFeatureExtractor.from_pretrained(BASE)
model = Wav2Vec2ForSequenceClassification.from_pretrained(
    BASE,
    id2label=dict(enumerate(speakers)),
    classifier_proj_size=len(speakers),
    use_weighted_layer_sum=True,  # The last layer of a recogniser has forgotten who speaks.
).eval()

features, targets = [], []
model.projector.register_forward_pre_hook(lambda layer, frames: features.append(frames[0][0].mean(dim=0)))
with torch.no_grad():
    model.layer_weights.zero_()
    for index, speaker in enumerate(speakers):
        for clip in clips[speaker][::4]:
            audio, rate = soundfile.read(clip)
            model(**extractor(audio[: FITTED_SECONDS * rate], sampling_rate=rate, return_tensors="pt"))
            targets.append(index)

    # Ridge regression goes into the projector, and the classifier after it passes the scores on.
    mean = torch.stack(features).mean(dim=0)
    centred = torch.stack(features) - mean
    gram = centred @ centred.T
    ridge = gram + 0.05 * gram.diag().mean() * torch.eye(len(gram))
    weight = 10 * torch.linalg.solve(ridge, torch.eye(len(speakers))[targets]).T @ centred
    model.projector.load_state_dict({"weight": weight, "bias": -weight @ mean})
    model.classifier.load_state_dict({"weight": torch.eye(len(speakers)), "bias": torch.zeros(len(speakers))})

model.save_pretrained(folder / "speakers")
extractor.save_pretrained(folder / "speakers")
with (folder / "dev.jsonl").open("w") as dev:
    for speaker in speakers:
        for clip in sorted(set(clips[speaker]) - set(clips[speaker][::4])):
            print(json.dumps({"audio": str(clip), "label": speaker}), file=dev)
