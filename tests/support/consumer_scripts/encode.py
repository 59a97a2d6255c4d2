"""Print what an embedder's own library gives for a folder, the name of an output, and a text or a pair."""

import json
import sys
from pathlib import Path

from model2vec import StaticModel
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder

folder, output, text, *second = sys.argv[1:]
if Path(folder).name == "model2vec":
    answer = StaticModel.from_pretrained(folder).encode(text)
elif second:
    answer = CrossEncoder(folder).predict([(text, *second)])
elif "SpladePooling" in Path(folder, "modules.json").read_text():
    answer = SparseEncoder(folder).encode(text, convert_to_sparse_tensor=False)
else:
    answer = SentenceTransformer(folder).encode(text, output_value=output)
print(json.dumps(answer.tolist()))
