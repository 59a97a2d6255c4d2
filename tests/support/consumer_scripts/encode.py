"""Print what sentence-transformers gives for a folder, the name of an output, and a text."""

import json
import sys

from sentence_transformers import SentenceTransformer

folder, output, text = sys.argv[1:]
print(json.dumps(SentenceTransformer(folder).encode(text, output_value=output).tolist()))
