"""ONNX files as other tools write them: PyTorch's own exporter, and ONNX Runtime's own quantizer."""

import torch
from onnxruntime.quantization import quantize_dynamic


class Plain(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.model(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)[
            0
        ]


def export_text_model(model, path, output, dtype=torch.int64):
    names, ids = (
        ["input_ids", "attention_mask", "token_type_ids"],
        torch.tensor([[2, 7, 3], [2, 3, 0]], dtype=dtype),
    )
    path.parent.mkdir(exist_ok=True)
    model.set_attn_implementation("eager")
    torch.onnx.export(
        Plain(model).eval(),
        (ids, (ids > 0).to(dtype), ids * 0),
        path,
        dynamo=False,
        opset_version=14,
        input_names=names,
        output_names=[output],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in (*names, output)},
    )
    return path


def quantized(path):
    quantize_dynamic(path, smaller := path.with_name("quantized.onnx"), reduce_range=True)
    return smaller
