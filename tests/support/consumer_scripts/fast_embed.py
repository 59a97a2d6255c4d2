"""Print fastembed's vectors of the texts, from a release that pools by the mean and normalises."""

import json
import sys

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

folder, file, size, *texts = sys.argv[1:]
name = "local/release"
TextEmbedding.add_custom_model(
    name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=int(size), model_file=file
)
model = TextEmbedding(name, specific_model_path=folder, cache_dir=".", local_files_only=True, threads=1)
print(json.dumps([vector.tolist() for vector in model.embed(texts)]))
