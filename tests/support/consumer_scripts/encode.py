"""Print what an embedder's own library gives for a folder, the name of an output, and a text."""

import json
import sys
from pathlib import Path

from model2vec import StaticModel
from sentence_transformers import SentenceTransformer, SparseEncoder

folder, output, text = sys.argv[1:]
if Path(folder).name == "model2vec":
    answer = StaticModel.from_pretrained(folder).encode(text)
elif "SpladePooling" in Path(folder, "modules.json").read_text():
    answer = SparseEncoder(folder).encode(text, convert_to_sparse_tensor=False)
else:
    answer = SentenceTransformer(folder).encode(text, output_value=output)
print(json.dumps(answer.tolist()))
