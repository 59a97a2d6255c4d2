"""A tiny random model of each type that optimum-onnx 0.1.0 exports and transformers still has.

`python -m support.model_types`, run in tests/, writes the list into docs/models.md.
"""

import json
import string
from pathlib import Path

import torch
import transformers as hf

from support.checkpoints import ENDS, LETTERS, SMALL, VOCABULARY, lively, tokenizer

HEADS = {
    "text-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "fill-mask": "AutoModelForMaskedLM",
    "text-generation": "AutoModelForCausalLM",
    "text2text-generation": "AutoModelForSeq2SeqLM",
    "image-classification": "AutoModelForImageClassification",
    "image-feature-extraction": "AutoModel",
    "object-detection": "AutoModelForObjectDetection",
    "zero-shot-object-detection": "AutoModelForZeroShotObjectDetection",
    "image-segmentation": "AutoModelForSemanticSegmentation",
    "depth-estimation": "AutoModelForDepthEstimation",
    "image-to-image": "AutoModelForImageToImage",
    "image-to-text": "AutoModelForImageTextToText",
    "zero-shot-image-classification": "AutoModel",
    "mask-generation": "AutoModel",
    "audio-classification": "AutoModelForAudioClassification",
    "automatic-speech-recognition": "AutoModelForCTC",
    "text-to-speech": "AutoModel",
}
TYPES = {
    "text-classification": "albert bert big_bird camembert convbert data2vec-text deberta-v2 distilbert "
    "electra flaubert ibert megatron-bert mobilebert modernbert mpnet nystromformer perceiver "
    "rembert roberta roformer squeezebert xlm xlm-roberta",
    "token-classification": "deberta layoutlm layoutlmv3 lilt",
    "question-answering": "splinter",
    "fill-mask": "esm",
    "text-generation": "arcee bloom codegen cohere deepseek_v3 falcon gemma gemma2 gemma3 gemma3_text glm "
    "gpt2 gpt_bigcode gpt_neo gpt_neox gpt_oss gptj granite helium llama mistral mpt nemotron olmo olmo2 opt "
    "phi phi3 qwen2 qwen3 qwen3_moe smollm3 stablelm trocr",
    "text2text-generation": "bart bigbird_pegasus blenderbot blenderbot-small encoder-decoder longt5 m2m_100 "
    "marian mbart mt5 pegasus t5",
    "image-classification": "beit convnext convnextv2 cvt data2vec-vision deit dinov2 efficientnet hiera "
    "imagegpt levit mobilenet_v1 mobilenet_v2 mobilevit poolformer pvt regnet resnet swin swinv2 vit vit_msn",
    "image-feature-extraction": "clip_vision_model donut-swin mgp-str siglip_vision_model vit_mae",
    "object-detection": "d_fine detr rt_detr rt_detr_v2 table-transformer yolos",
    "zero-shot-object-detection": "owlv2 owlvit",
    "image-segmentation": "maskformer segformer",
    "depth-estimation": "dpt glpn",
    "image-to-image": "swin2sr",
    "image-to-text": "pix2struct vision-encoder-decoder",
    "zero-shot-image-classification": "chinese_clip clip groupvit metaclip_2 siglip",
    "mask-generation": "sam",
    "keypoint-detection": "vitpose",
    "audio-classification": "audio-spectrogram-transformer unispeech-sat wavlm",
    "automatic-speech-recognition": "data2vec-audio hubert moonshine sew sew-d speech_to_text unispeech "
    "wav2vec2 wav2vec2-conformer whisper",
    "text-to-speech": "vits",
    "time-series-forecasting": "patchtsmixer patchtst",
}
TASKS = {kind: task for task, kinds in TYPES.items() for kind in kinds.split()}
MORE_TASKS = {"dinov2_with_registers": "image-classification"}
"""Types that optimum-onnx lacks."""
REFUSED = {
    "colpali": ("ColPaliForRetrieval", "fits none of onnxship's tasks"),
    "decision_transformer": (
        "DecisionTransformerModel",
        "does not run in PyTorch on a batch of feature-extraction",
    ),
    "longformer": ("LongformerForSequenceClassification", "turns a size into a Python number"),
    "markuplm": ("MarkupLMForTokenClassification", "also reads xpath_tags_seq"),
    "musicgen": ("MusicgenForConditionalGeneration", "fits none of onnxship's tasks"),
    "speecht5": ("SpeechT5ForTextToSpeech", "fits none of onnxship's tasks"),
    "visual_bert": ("VisualBertModel", "also reads visual_embeds"),
}
CLASSES = {kind: name for kind, (name, _) in REFUSED.items()} | {
    "deit": "DeiTForImageClassification",
    "levit": "LevitForImageClassification",
    "mgp-str": "MgpstrModel",
    "gemma3": "Gemma3ForConditionalGeneration",
    "maskformer": "MaskFormerForInstanceSegmentation",
    "moonshine": "MoonshineForConditionalGeneration",
    "patchtsmixer": "PatchTSMixerForPrediction",
    "patchtst": "PatchTSTForPrediction",
    "speech_to_text": "Speech2TextForConditionalGeneration",
    "vitpose": "VitPoseForPoseEstimation",
    "whisper": "WhisperForConditionalGeneration",
}

SIZES = {
    name: size
    for names, size in [
        ("hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim pooler_hidden_size", 32),
        ("input_embedding_size output_embedding_size projection_dim d_latents", 32),
        ("intermediate_size ffn_dim d_ff hidden_dim encoder_ffn_dim decoder_ffn_dim", 64),
        ("num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers", 1),
        ("num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads", 2),
        ("num_key_value_heads", 1),
        ("head_dim d_kv", 16),
        ("max_position_embeddings n_positions max_seq_len", 64),
        ("vocab_size", len(VOCABULARY)),
        ("image_size", 64),
        ("patch_size", 16),
    ]
    for name in names.split()
}
TOKENS = ENDS | {"decoder_start_token_id": 2, "forced_eos_token_id": None, "pad_index": 0, "sep_token_id": 3}
WAVE = {
    "conv_dim": (8, 8),
    "conv_kernel": (40, 20),
    "conv_stride": (32, 20),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": len(LETTERS),
}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4, "patch_size": 4}
PYRAMID = STAGES | {"num_encoder_blocks": 2, "patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [2, 2]}
ATTENDING = PYRAMID | {"num_attention_heads": [1, 2], "sr_ratios": [2, 1], "decoder_hidden_size": 16}
RESNET = {"model_type": "resnet", "embedding_size": 8, **STAGES, "out_indices": [2]}
REAL_TIME = {
    "backbone_config": {
        "model_type": "rt_detr_resnet",
        "embedding_size": 8,
        "hidden_sizes": [8, 16, 16, 32],
        "depths": [1] * 4,
        "out_indices": [2, 3, 4],
    },
    "encoder_in_channels": [16, 16, 32],
    "encoder_hidden_dim": 32,
    "decoder_in_channels": [32] * 3,
    "num_queries": 6,
    "decoder_layers": 2,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
BLOCKS = {"block_size": 4, "num_random_blocks": 1}
BERT = {"model_type": "bert", "vocab_size": len(VOCABULARY), "max_position_embeddings": 64, **SMALL}
# These pad only an odd number of frames. The traced clip has an even one, as with their real strides.
SQUEEZED = {"conv_stride": (16, 20)}
SERIES = {"context_length": 32, "prediction_length": 8, "num_input_channels": 2, "patch_length": 8}
OWN = {
    "audio-spectrogram-transformer": {"num_mel_bins": 32, "max_length": 64},
    "big_bird": BLOCKS,
    "bigbird_pegasus": BLOCKS,
    "codegen": {"n_head": 4, "rotary_dim": 4},
    "convnext": STAGES | {"num_stages": 2, "patch_size": 4},
    "convnextv2": STAGES | {"num_stages": 2, "patch_size": 4},
    "cvt": {"embed_dim": [8, 16, 16], "num_heads": [1, 2, 2], "depth": [1, 2, 3]},
    "d_fine": REAL_TIME,
    "deberta-v2": {"relative_attention": True, "position_buckets": 26, "pos_att_type": ["p2c", "c2p"]},
    "deepseek_v3": EXPERTS
    | {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0, "head_dim": 8}
    | {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
    | {"num_key_value_heads": 2},
    "detr": {"backbone_config": RESNET, "num_queries": 6},
    "donut-swin": SWIN,
    "dpt": {"num_hidden_layers": 2, "backbone_out_indices": [0, 1], "reassemble_factors": [2, 1]}
    | {"neck_hidden_sizes": [8, 8], "fusion_hidden_size": 8},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "encoder-decoder": {"encoder": BERT, "decoder": BERT | {"is_decoder": True, "add_cross_attention": True}},
    "esm": {"vocab_size": len(VOCABULARY), "mask_token_id": 4, "position_embedding_type": "rotary"},
    "glpn": ATTENDING,
    "gemma3": {"mm_tokens_per_image": 4, "text_config": {"sliding_window": 12}, "vision_config": {}},
    "gpt_neo": {"attention_types": [[["local"], 1]], "window_size": 12},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 12},
    "gptj": {"rotary_dim": 8},
    "groupvit": {
        "vision_config": {"depths": [1, 1], "num_group_tokens": [4, 0], "num_output_groups": [4, 4]}
        | {"num_hidden_layers": 2},
        "projection_intermediate_dim": 32,
    },
    "hiera": {"image_size": [64, 64], "embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4},
    "imagegpt": {"vocab_size": 17},
    "layoutlmv3": {"hidden_size": 48, "coordinate_size": 8, "shape_size": 8, "input_size": 64},
    "levit": {"hidden_sizes": [16, 32, 48], "num_attention_heads": [1, 2, 2], "depths": [1] * 3},
    "lilt": {"hidden_size": 48},
    "longformer": {"attention_window": 8, "max_position_embeddings": 65},
    "longt5": {"local_radius": 12},  # Its blocks are as long as the traced text, which then needs no padding.
    "maskformer": {"backbone_config": {"model_type": "swin", **SWIN, "depths": [1] * 4, "num_heads": [1] * 4}}
    | {"fpn_feature_size": 32, "mask_feature_size": 32, "decoder_config": {"num_queries": 6}},
    "mobilebert": {"intra_bottleneck_size": 16, "embedding_size": 16},
    "mobilenet_v1": {"depth_multiplier": 0.1},
    "mobilenet_v2": {"depth_multiplier": 0.1},
    "mobilevit": {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "patch_size": 2},
    "modernbert": {"num_hidden_layers": 2, "local_attention": 26},
    "moonshine": {"encoder_num_hidden_layers": 1, "decoder_num_hidden_layers": 1}
    | {"encoder_num_attention_heads": 2, "decoder_num_attention_heads": 2, "partial_rotary_factor": 0.5},
    "musicgen": {
        "text_encoder": {"model_type": "t5"},
        "audio_encoder": {"model_type": "encodec"},
        "decoder": {},
    },
    "patchtsmixer": SERIES,
    "patchtst": SERIES,
    "perceiver": {"num_latents": 8, "num_self_attends_per_block": 1},
    "pix2struct": {"vision_config": {"patch_embed_hidden_size": 768, "seq_len": 64}},
    "poolformer": STAGES | {"num_encoder_blocks": 2},
    "pvt": PYRAMID
    | {"id2label": {0: "cat", 1: "dog"}, "num_labels": 2}
    | {"num_attention_heads": [1, 2], "sequence_reduction_ratios": [2, 1], "patch_sizes": [4, 2]},
    "qwen2": {"vocab_size": len(VOCABULARY) + 1},
    "qwen3_moe": EXPERTS | {"num_experts": 4},
    "regnet": STAGES | {"groups_width": 8},
    "resnet": STAGES,
    "rt_detr": REAL_TIME,
    "rt_detr_v2": REAL_TIME,
    "sam": {
        "vision_config": {"output_channels": 32, "num_pos_feats": 16, "window_size": 2, "mlp_dim": 64},
        "mask_decoder_config": {"mlp_dim": 64, "iou_head_hidden_dim": 32},
    },
    "segformer": ATTENDING,
    "sew": SQUEEZED,
    "sew-d": SQUEEZED,
    "speech_to_text": {"conv_channels": 16, "max_target_positions": 40},
    "splinter": {"question_token_id": 4},
    "swin": SWIN,
    "swin2sr": SWIN | {"patch_size": 1, "upsampler": "pixelshuffledirect"},
    "swinv2": SWIN,
    "table-transformer": {"backbone_config": RESNET, "num_queries": 6},
    "vision-encoder-decoder": {
        "encoder": {"model_type": "donut-swin", "image_size": 64, **SWIN},
        "decoder": {"model_type": "mbart", "is_decoder": True, "add_cross_attention": True},
    },
    "vitpose": {
        "backbone_config": {"model_type": "vitpose_backbone", "image_size": [64, 48], "out_indices": [1]}
    },
    "vits": {"flow_size": 8, "spectrogram_bins": 8, "upsample_initial_channel": 16, "upsample_rates": [2]}
    | {"upsample_kernel_sizes": [4], "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3]]}
    | {
        "prior_encoder_num_flows": 1,
        "prior_encoder_num_wavenet_layers": 1,
        "duration_predictor_num_flows": 2,
    },
    "whisper": {"num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 40}
    | {"begin_suppress_tokens": None, "suppress_tokens": None},
    "yolos": {"num_hidden_layers": 2, "image_size": [64, 64], "num_detection_tokens": 6},
}
SQUARE = {"size": {"height": 64, "width": 64}}
UNCROPPED = {"size": {"shortest_edge": 64}, "do_center_crop": False}
PROCESSORS = {
    "audio-spectrogram-transformer": ("ASTFeatureExtractor", OWN["audio-spectrogram-transformer"]),
    "detr": ("DetrImageProcessorPil", {"size": {"shortest_edge": 32, "longest_edge": 64}}),
    "dinov2": ("BitImageProcessorPil", UNCROPPED),
    "dinov2_with_registers": ("BitImageProcessorPil", UNCROPPED),
    "glpn": ("GLPNImageProcessorPil", {}),
    "imagegpt": (
        "ImageGPTImageProcessorPil",
        {"size": {"height": 8, "width": 8}, "clusters": torch.linspace(-1, 1, 48).reshape(3, 16).T.tolist()},
    ),
    "layoutlmv3": ("LayoutLMv3ImageProcessorPil", SQUARE),
    "maskformer": ("MaskFormerImageProcessorPil", {"size": {"shortest_edge": 160, "longest_edge": 256}}),
    "mgp-str": ("ViTImageProcessorPil", {"size": {"height": 32, "width": 128}}),
    "owlv2": ("Owlv2ImageProcessorPil", SQUARE),
    "owlvit": ("OwlViTImageProcessorPil", SQUARE),
    "pix2struct": ("Pix2StructImageProcessorPil", {"max_patches": 16}),
    "sam": ("SamImageProcessorPil", {"size": {"longest_edge": 64}, "pad_size": SQUARE["size"]}),
    "speech_to_text": ("Speech2TextFeatureExtractor", {}),
    "swin2sr": ("Swin2SRImageProcessorPil", {}),
    "vitpose": ("VitPoseImageProcessorPil", {"size": {"height": 64, "width": 48}}),
    "whisper": ("WhisperFeatureExtractor", {"feature_size": 16, "chunk_length": 1}),
    "yolos": ("YolosImageProcessorPil", {"size": {"shortest_edge": 64, "longest_edge": 128}}),
}


def small(kind, own):
    """The settings that make a config of this type small, and those of the configs inside it."""
    config = hf.CONFIG_MAPPING[kind] if isinstance(kind, str) else kind
    fields = config.__dataclass_fields__
    sizes = {
        name: size
        for name, size in SIZES.items()
        if name in fields and not isinstance(fields[name].default, list | tuple)
    }
    sizes |= TOKENS if "vocab_size" in fields or "encoder" in own else {}
    sizes |= (WAVE if "conv_stride" in fields else {}) | own
    for name, inner in config.sub_configs.items():
        given = own.get(name, {})
        if inner is not hf.AutoConfig or name in own or name.startswith(("decoder", "vlm", "vision", "text")):
            inner = given.get("model_type") or (
                inner if inner is not hf.AutoConfig else getattr(config(), name).model_type
            )
            sizes[name] = small(inner, given) | {
                "model_type": inner if isinstance(inner, str) else inner.model_type
            }
    return sizes


def build(kind, folder, **changes):
    """Write the checkpoint, and give its model."""
    config = hf.AutoConfig.for_model(kind, **small(kind, OWN.get(kind, {}) | changes))
    torch.manual_seed(0)
    model = (
        getattr(hf, CLASSES[kind])(config)
        if kind in CLASSES
        else getattr(hf, HEADS[(TASKS | MORE_TASKS)[kind]]).from_config(config)
    )
    lively(model, 0.05 if kind in ("swin2sr", "vits") else 0.2).save_pretrained(folder)
    _save_processor(kind, folder)
    return type(model).from_pretrained(folder)


def _save_processor(kind, folder):
    task = (TASKS | MORE_TASKS).get(kind, "text")
    listens = task.startswith(("audio", "automatic"))
    sees = any(word in task for word in ("image", "detection", "depth", "mask-"))
    usual = (
        ("Wav2Vec2FeatureExtractor", {}) if listens else ("ViTImageProcessorPil", SQUARE) if sees else None
    )
    name, options = PROCESSORS.get(kind) or usual or (None, None)
    processor = name and getattr(hf, name)(**options)
    segments = {} if kind in ("bert", "albert") else {"model_input_names": ["input_ids", "attention_mask"]}
    words = tokenizer(model_max_length=48, **segments)
    if task.startswith("zero-shot"):
        (hf.OwlViTProcessor if "object" in task else hf.CLIPProcessor)(processor, words).save_pretrained(
            folder
        )
        return
    if processor:
        processor.save_pretrained(folder)
    if kind == "vits":
        letters = {letter: index for index, letter in enumerate(f"_ {string.ascii_lowercase}")}
        (folder / "vocab.json").write_text(json.dumps(letters))
        words = hf.VitsTokenizer(str(folder / "vocab.json"), "_", "_", phonemize=False, model_max_length=48)
    elif listens and kind not in CLASSES:
        (folder / "vocab.json").write_text(
            json.dumps({letter: index for index, letter in enumerate(LETTERS)})
        )
        words = hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    words.save_pretrained(folder)


def listing():
    shipped = (f"| `{task}` | {', '.join(kinds.split())} |" for task, kinds in TYPES.items())
    total = len(TASKS) + len(REFUSED)
    counts = f"Of these {total} types, {len(TASKS)} ship. The others are refused: {', '.join(REFUSED)}."
    return "\n".join(["| Task tried | Model types |", "| --- | --- |", *shipped, "", counts])


PAGE, MARK = Path(__file__).parents[2] / "docs/models.md", "\n<!-- from the sweep -->\n"

if __name__ == "__main__":
    before, _, after = PAGE.read_text().split(MARK)
    PAGE.write_text(MARK.join([before, listing(), after]))
