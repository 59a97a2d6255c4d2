"""Stand in for a training run: teach a small BERT to find the cities in made-up Chinese sentences.

    python train.py FOLDER

Writes the checkpoint FOLDER/tagger, with its vocabulary chars.txt, and FOLDER/dev.jsonl.
"""

import itertools
import json
import sys
from pathlib import Path

import torch
from char_tokenizer import preprocess
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig, BertForTokenClassification

TAGS = ["O", "B-CITY", "I-CITY"]
BEFORE = ["我明天去", "他住在", "火车开往", "我们刚从", "请给我一张票去"]
CITIES = ["北京", "上海", "广州", "哈尔滨", "成都", "乌鲁木齐"]
AFTER = ["。", "开会。", "看朋友。", "的路上。"]

folder = Path(sys.argv[1])
rows = [
    {
        "text": before + city + after,
        "tags": [0] * len(before) + [1] + [2] * (len(city) - 1) + [0] * len(after),
    }
    for before, city, after in itertools.product(BEFORE, CITIES, AFTER)
]
characters = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(set("".join(BEFORE + CITIES + AFTER)))]
(folder / "tagger").mkdir(parents=True, exist_ok=True)
(folder / "tagger/chars.txt").write_text("\n".join(characters) + "\n", encoding="utf-8")

torch.manual_seed(0)
sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 128}
config = BertConfig(
    vocab_size=len(characters), max_position_embeddings=64, id2label=dict(enumerate(TAGS)), **sizes
)
model = BertForTokenClassification(config)
encoded = [preprocess(row, folder / "tagger") for row in rows if row not in rows[::3]]
ids, labels = (
    pad_sequence([torch.tensor(row[name]) for row in encoded], batch_first=True, padding_value=fill)
    for name, fill in (("input_ids", 0), ("labels", -100))
)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(30):
    optimizer.zero_grad()
    model(ids, ids > 0, labels=labels).loss.backward()
    optimizer.step()

model.save_pretrained(folder / "tagger")
lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows[::3])
(folder / "dev.jsonl").write_text("".join(lines), encoding="utf-8")
