"""Converting a checkpoint for onnxruntime-genai, llama.cpp and CTranslate2. Each file is built once."""

import ctypes
import json
import subprocess
import sys

from measuring import measure

# llama.cpp is compiled here, for this CPU. conda-forge's build stops at SSE3, and is several times slower.
LIBRARIES = ["ctranslate2==4.9.5", "gguf==0.19.0", "llama-cpp-python==0.3.38", "diskcache"]


def add_libraries(folder):
    """They need only what this environment has, and so can take turns with our files in one process."""
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*install, *LIBRARIES], check=True)
    sys.path.append(str(folder))


def genai_int4(checkpoint, folder):
    if not (folder := folder / "genai").exists():
        options = ["-p", "int4", "-e", "cpu", "-c", folder / "cache", "--extra_options", "hf_token=false"]
        measure(
            sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", checkpoint, "-o", folder, *options
        )
    return folder


def ctranslate2_int8(checkpoint, folder):
    from ctranslate2.converters import TransformersConverter

    if not (folder := folder / "ctranslate2").exists():
        TransformersConverter(str(checkpoint)).convert(str(folder), quantization="int8")
    return folder


def gguf_file(checkpoint, kind, folder):
    """`kind` is one of llama-quantize's, such as Q4_0."""
    import llama_cpp

    whole, file = folder / "F32.gguf", folder / f"{kind}.gguf"
    if not whole.exists():
        _write_gguf(checkpoint, whole)
    if not file.exists():
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        llama_cpp.llama_model_quantize(bytes(whole), bytes(file), ctypes.byref(options))
    return file


def _write_gguf(checkpoint, file):
    """A Llama with SmolLM2's tokenizer. The Python package comes without the conversion script."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((checkpoint / "config.json").read_text())
    heads, width = config["num_attention_heads"], config["hidden_size"]
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary = json.loads((checkpoint / "tokenizer.json").read_text())["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer, quiet=True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring features, not halves.
            tensor = tensor.view(-1, 2, width // heads // 2, width).transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
