"""Print what sentence-transformers gives for a folder, the name of an output, and a text."""

import json
import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer, SparseEncoder

folder, output, text = sys.argv[1:]
if "SpladePooling" in Path(folder, "modules.json").read_text():
    answer = SparseEncoder(folder).encode(text, convert_to_sparse_tensor=False)
else:
    answer = SentenceTransformer(folder).encode(text, output_value=output)
print(json.dumps(answer.tolist()))
