"""Tiny checkpoints, one function a kind. Each writes itself into the folder that it is given."""

import json
import re

import soundfile
import torch
import transformers as hf
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from onnxship.data import builtin

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
WORDS = sorted({word for text in builtin.sentences() for word in re.findall(r"\w+|\S", text.lower())})
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAONIH"]
MEAN = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}
DENSE = {"in_features": 32, "out_features": 16, "activation_function": "torch.nn.Tanh"}


def lively(model, spread=0.2):
    """As initialised by default, a tiny model says the same to every input, and a broken graph passes."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator)
            is_gain = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
            tensor.copy_(1 + 0.1 * noise if is_gain else noise * (spread if tensor.ndim > 1 else 0.02))
    return model.eval()


def balance(model, head, **inputs):
    """Shift the head so that the classes are about equally likely on `inputs`."""
    with torch.no_grad():
        logits = model(**inputs).logits
        head.bias -= logits.reshape(-1, logits.shape[-1]).mean(dim=0)


def tokenizer(**options):
    return hf.BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)}, **options)


def bert_config(labels=("negative", "positive"), **options):
    return hf.BertConfig(
        vocab_size=len(VOCABULARY),
        max_position_embeddings=64,
        id2label=dict(enumerate(labels)),
        **SMALL | options,
    )


def save_text(model, folder, **options):
    lively(model)
    if isinstance(getattr(model, "classifier", None), torch.nn.Linear):
        inputs = tokenizer()(builtin.sentences(), padding=True, return_tensors="pt")
        balance(model, model.classifier, input_ids=inputs.input_ids, attention_mask=inputs.attention_mask)
    model.save_pretrained(folder)
    tokenizer(**options).save_pretrained(folder)


def classifier(folder):
    """Its tokenizer gives token_type_ids before attention_mask, and `forward` takes them after it."""
    save_text(hf.BertForSequenceClassification(bert_config()), folder)
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")


def multi_label(folder):
    config = hf.DistilBertConfig(
        vocab_size=len(VOCABULARY),
        max_position_embeddings=64,
        dim=32,
        n_layers=1,
        n_heads=2,
        hidden_dim=64,
        id2label=dict(enumerate(["news", "sport", "food"])),
        problem_type="multi_label_classification",
    )
    save_text(hf.DistilBertForSequenceClassification(config), folder)


def reranker(folder):
    """RoBERTa's positions start after the padding index, so its table holds fewer than it has rows."""
    config = hf.RobertaConfig(
        vocab_size=len(VOCABULARY), max_position_embeddings=65, pad_token_id=0, num_labels=1, **SMALL
    )
    save_text(hf.RobertaForSequenceClassification(config), folder)


def left_padded(folder):
    config = hf.LlamaConfig(vocab_size=len(VOCABULARY), max_position_embeddings=64, pad_token_id=0, **SMALL)
    save_text(hf.LlamaForSequenceClassification(config), folder, padding_side="left")


def tagger(folder):
    save_text(hf.BertForTokenClassification(bert_config(["O", "B-LOC", "I-LOC"])), folder)


def answerer(folder):
    save_text(hf.BertForQuestionAnswering(bert_config()), folder)


def chooser(folder):
    lively(hf.BertForMultipleChoice(bert_config())).save_pretrained(folder)
    tokenizer().save_pretrained(folder)


def mask_filler(folder):
    save_text(hf.BertForMaskedLM(bert_config()), folder)


def encoder(folder):
    save_text(hf.BertModel(bert_config(), add_pooling_layer=False), folder)


def save_sentence_modules(folder, modules, **settings):
    """A sentence-transformers folder. `modules` follow the encoder, and each is a kind with its config."""
    sparse = "SpladePooling" in modules
    (mask_filler if sparse else encoder)(folder)
    package = "sentence_transformers.sparse_encoder.models" if sparse else "sentence_transformers.models"
    listed = [("", "MLMTransformer" if sparse else "Transformer")]
    for kind, config in modules.items():
        path = folder / f"{len(listed)}_{kind}"
        listed.append((path.name, kind))
        if config:
            path.mkdir()
            (path / "config.json").write_text(json.dumps(config))
        if kind == "Dense":
            dense = lively(torch.nn.Linear(32, 16))
            save_file({"linear.weight": dense.weight, "linear.bias": dense.bias}, path / "model.safetensors")
    entries = [
        {"name": str(number), "path": path, "type": f"{package}.{kind}"}
        for number, (path, kind) in enumerate(listed)
    ]
    (folder / "modules.json").write_text(json.dumps(entries))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 48}))
    if settings:
        (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))


def sentence_encoder(folder):
    save_sentence_modules(folder, {"Pooling": MEAN, "Dense": DENSE, "Normalize": None})


def prompted_encoder(folder):
    """Its vectors are cut to 8 values, and it puts a prompt before each text."""
    settings = {"truncate_dim": 8, "prompts": {"query": "the film : "}, "default_prompt_name": "query"}
    save_sentence_modules(folder, {"Pooling": MEAN, "Normalize": None}, **settings)


def token_encoder(folder):
    """As ColBERT: each token's vector is projected, and nothing is pooled."""
    save_sentence_modules(folder, {"Dense": DENSE | {"module_input_name": "token_embeddings"}})


def sparse_encoder(folder):
    pooling = {"pooling_strategy": "max", "activation_function": "relu"}
    save_sentence_modules(folder, {"SpladePooling": pooling}, model_type="SparseEncoder")


def wav2vec2_config(norm, **options):
    return hf.Wav2Vec2Config(
        conv_dim=(8, 8),
        conv_kernel=(40, 20),
        conv_stride=(32, 20),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        feat_extract_norm=norm,
        do_stable_layer_norm=norm == "layer",
        classifier_proj_size=16,
        vocab_size=len(LETTERS),
        **SMALL | options,
    )


def transcriber(folder):
    """Group norm: it takes no attention mask."""
    lively(hf.Wav2Vec2ForCTC(wav2vec2_config("group"))).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(LETTERS)}))
    extractor = hf.Wav2Vec2FeatureExtractor(return_attention_mask=False)
    hf.Wav2Vec2Processor(extractor, hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))).save_pretrained(
        folder
    )


def phoneme_transcriber(folder):
    """Layer norm: it needs an attention mask. Its tokenizer class would need a phonemizer to load."""
    lively(hf.Wav2Vec2ForCTC(wav2vec2_config("layer"))).save_pretrained(folder)
    hf.Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained(folder)
    phonemes = [*LETTERS[:4], "n", "s", "t", "ə", "tʃ", "θ", "ŋ", "ð"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(phonemes)}))
    config = {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer", "word_delimiter_token": None}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def parakeet(folder):
    """The settings of its encoder and extractor are nested. A frame is 80 ms, and the blank comes last."""
    pieces = ["<unk>", "▁", "▁the", "▁a", "▁t", *"etaonh"]
    words = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, [], unk_token="<unk>"))
    words.pre_tokenizer, words.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    encoder = SMALL | {"num_mel_bins": 16, "subsampling_conv_channels": 8, "scale_input": False}
    config = hf.ParakeetCTCConfig(
        encoder_config=encoder, vocab_size=len(pieces) + 1, pad_token_id=len(pieces)
    )
    model, extractor = lively(hf.ParakeetForCTC(config)), hf.ParakeetFeatureExtractor(feature_size=16)
    clip, rate = soundfile.read(builtin.clips()[0])
    balance(model, model.ctc_head, **extractor(clip, sampling_rate=rate, return_tensors="pt"))
    model.save_pretrained(folder)
    pieces = hf.ParakeetTokenizer(tokenizer_object=words, unk_token="<unk>", pad_token="<pad>")
    hf.ParakeetProcessor(extractor, pieces).save_pretrained(folder)


def speech_encoder(folder, kind=hf.Wav2Vec2Model, **options):
    lively(kind(wav2vec2_config("layer", **options))).save_pretrained(folder)
    hf.Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained(folder)


def speech_translator(folder):
    """As XLS-R with mBART: an adapter shortens the frames, and a projection widens them."""
    encoder = wav2vec2_config("layer", hidden_size=16, add_adapter=True, num_adapter_layers=1)
    decoder = hf.MBartConfig(max_position_embeddings=48, **SEQ2SEQ)
    config = hf.SpeechEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    lively(hf.SpeechEncoderDecoderModel(config)).save_pretrained(folder)
    hf.Wav2Vec2Processor(
        hf.Wav2Vec2FeatureExtractor(return_attention_mask=True), tokenizer()
    ).save_pretrained(folder)


def audio_classifier(folder):
    model = hf.Wav2Vec2ForSequenceClassification(wav2vec2_config("layer", num_labels=3))
    lively(model).save_pretrained(folder)
    hf.Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained(folder)


def diarizer(folder):
    model = hf.Wav2Vec2ForAudioFrameClassification(wav2vec2_config("layer", num_labels=3))
    lively(model).save_pretrained(folder)
    hf.Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained(folder)


def voice_encoder(folder):
    frames = {"tdnn_dim": (16, 16), "tdnn_kernel": (5, 3), "tdnn_dilation": (1, 2), "xvector_output_dim": 8}
    lively(hf.Wav2Vec2ForXVector(wav2vec2_config("layer", **frames))).save_pretrained(folder)
    hf.Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained(folder)


def image_classifier(folder):
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=3)
    model = lively(hf.ResNetForImageClassification(config))
    processor = hf.ConvNextImageProcessorPil(size={"shortest_edge": 32})
    pictures = [builtin.picture(seed) for seed in range(12)]
    balance(model, model.classifier[1], **processor(pictures, return_tensors="pt"))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def image_encoder(folder):
    """Saved without its pooler."""
    config = hf.ViTConfig(image_size=32, patch_size=8, **SMALL)
    lively(hf.ViTModel(config, add_pooling_layer=False)).save_pretrained(folder)
    hf.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)


def uncropped_encoder(folder):
    """Its processor keeps each picture's shape."""
    lively(hf.Dinov2Model(hf.Dinov2Config(image_size=32, patch_size=8, **SMALL))).save_pretrained(folder)
    hf.BitImageProcessorPil(size={"shortest_edge": 32}, do_center_crop=False).save_pretrained(folder)


def detector(folder):
    """Its processor pads a batch, and gives a mask."""
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    sizes = {
        name: size for name, size in SEQ2SEQ.items() if name.endswith(("model", "layers", "heads", "dim"))
    }
    config = hf.DetrConfig(backbone_config=backbone, num_queries=6, id2label={0: "cat", 1: "dog"}, **sizes)
    model = lively(hf.DetrForObjectDetection(config))
    processor = hf.DetrImageProcessorPil(size={"shortest_edge": 32, "longest_edge": 64})
    balance(model, model.class_labels_classifier, **processor(builtin.picture(0), return_tensors="pt"))
    model.class_labels_classifier.bias.data[0] += 2
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def segmenter(folder):
    blocks = {
        "depths": [1, 1],
        "sr_ratios": [2, 1],
        "patch_sizes": [7, 3],
        "strides": [4, 2],
        "mlp_ratios": [2, 2],
    }
    widths = {"hidden_sizes": [8, 16], "num_attention_heads": [1, 2], "decoder_hidden_size": 16}
    config = hf.SegformerConfig(num_encoder_blocks=2, num_labels=3, **blocks, **widths)
    lively(hf.SegformerForSemanticSegmentation(config)).save_pretrained(folder)
    hf.SegformerImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)


def depth_estimator(folder):
    sizes = SMALL | {"image_size": 28, "patch_size": 14, "num_hidden_layers": 2}
    backbone = hf.Dinov2Config(out_indices=[1, 2], reshape_hidden_states=False, **sizes)
    widths = {"reassemble_hidden_size": 32, "neck_hidden_sizes": [8, 8], "fusion_hidden_size": 8}
    config = hf.DepthAnythingConfig(
        backbone_config=backbone, reassemble_factors=[2, 1], head_hidden_size=8, **widths
    )
    model = lively(hf.DepthAnythingForDepthEstimation(config))
    model.head.conv3.bias.data += 1  # Its last ReLU would otherwise give zeros.
    model.save_pretrained(folder)
    size = {"height": 56, "width": 56}
    hf.DPTImageProcessorPil(size=size, keep_aspect_ratio=True, ensure_multiple_of=14).save_pretrained(folder)


def upscaler(folder):
    sizes = {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4}
    config = hf.Swin2SRConfig(upsampler="pixelshuffledirect", **sizes)
    lively(hf.Swin2SRForImageSuperResolution(config), 0.05).save_pretrained(folder)
    hf.Swin2SRImageProcessorPil().save_pretrained(folder)


def _towers():
    text = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 24, **SMALL, **ENDS}
    return {"text_config": text, "vision_config": {"image_size": 32, "patch_size": 8, **SMALL}}


def clip(folder):
    lively(hf.CLIPModel(hf.CLIPConfig(projection_dim=16, **_towers()))).save_pretrained(folder)
    pictures = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    texts = tokenizer(model_max_length=24, model_input_names=["input_ids", "attention_mask"])
    hf.CLIPProcessor(pictures, texts).save_pretrained(folder)


def siglip(folder):
    """It takes no attention mask, and pools at the last position of the padding."""
    lively(hf.SiglipModel(hf.SiglipConfig(**_towers()))).save_pretrained(folder)
    pictures = hf.SiglipImageProcessorPil(size={"height": 32, "width": 32})
    texts = tokenizer(model_max_length=24, model_input_names=["input_ids"])
    hf.SiglipProcessor(pictures, texts).save_pretrained(folder)


def scaled_table(folder, layers=2, **saving):
    """A language model whose embedding layer multiplies by the root of its width, and is tied to its head."""
    sizes = SMALL | {"num_hidden_layers": layers, "num_key_value_heads": 1, "head_dim": 16}
    model = lively(hf.Gemma3ForCausalLM(hf.Gemma3TextConfig(vocab_size=2500, **sizes)))
    model.save_pretrained(folder, **saving)
    return model


ENDS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
SEQ2SEQ = {"d_model": 32, "vocab_size": len(VOCABULARY), "decoder_start_token_id": 2, **ENDS} | {
    f"{side}_{size}": value
    for side in ("encoder", "decoder")
    for size, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 64}.items()
}


def writer(folder):
    """Its heads are wide enough for fused attention to rotate them."""
    sizes = SMALL | {"num_key_value_heads": 1, "max_position_embeddings": 64}
    save_text(hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(VOCABULARY), **sizes, **ENDS)), folder)


def windowed_writer(folder):
    """Its attention sees the last 20 tokens, its heads share their keys, and its table is its head."""
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    sizes = SMALL | heads | {"max_position_embeddings": 64, "sliding_window": 20}
    config = hf.MistralConfig(vocab_size=len(VOCABULARY), tie_word_embeddings=True, **sizes, **ENDS)
    save_text(hf.MistralForCausalLM(config), folder, chat_template="{{ messages[0].content }}")


def mixture(folder):
    """Most of its weights are in its eight experts, of which a token uses two."""
    sizes = SMALL | {"num_key_value_heads": 1, "max_position_embeddings": 64, "num_local_experts": 8}
    save_text(hf.MixtralForCausalLM(hf.MixtralConfig(vocab_size=len(VOCABULARY), **sizes, **ENDS)), folder)


DELTA_RULE = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}
DELTA_RULE |= {"linear_key_head_dim": 8, "linear_value_head_dim": 12}
DELTA_RULE |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
MAMBA_HEADS = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_n_groups": 2}
WITH_STATES = {
    "mamba": {"state_size": 8, "tie_word_embeddings": False},
    "mamba2": {"state_size": 8, "num_heads": 4, "head_dim": 16, "n_groups": 2, "chunk_size": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "falcon_h1": MAMBA_HEADS | {"mamba_d_state": 6, "mamba_chunk_size": 8},
    "qwen3_next": DELTA_RULE | EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_5_text": DELTA_RULE,
}


def with_states(kind, folder):
    """A decoder with a convolution or a recurrence in place of attention, or beside it."""
    sizes = SMALL | {"num_hidden_layers": 2, "num_key_value_heads": 1, "max_position_embeddings": 64}
    config = hf.AutoConfig.for_model(kind, vocab_size=len(VOCABULARY), **sizes | ENDS | WITH_STATES[kind])
    save_text(model := hf.AutoModelForCausalLM.from_config(config), folder)
    return model


def translator(folder):
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "n_positions": 64}
    config = hf.T5Config(vocab_size=len(VOCABULARY), decoder_start_token_id=0, **sizes, **ENDS)
    save_text(hf.T5ForConditionalGeneration(config), folder)


ONE_SECOND = {"num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 40}


def listener(folder):
    config = hf.WhisperConfig(begin_suppress_tokens=[3], **ONE_SECOND, **SEQ2SEQ)
    save_text(hf.WhisperForConditionalGeneration(config), folder)
    hf.WhisperFeatureExtractor(feature_size=16, chunk_length=1).save_pretrained(folder)


def timekeeper(folder):
    """A Whisper with languages, and a timestamp for every 20 ms of its window of one second."""
    end = len(VOCABULARY) - 1
    tokens = {"vocab_size": end + 57, "eos_token_id": end, "pad_token_id": end}
    model = lively(hf.WhisperForConditionalGeneration(hf.WhisperConfig(**SEQ2SEQ | ONE_SECOND | tokens)))
    model.generation_config = hf.GenerationConfig(
        decoder_start_token_id=model.config.decoder_start_token_id,
        eos_token_id=end,
        pad_token_id=end,
        is_multilingual=True,
        lang_to_id={"<|en|>": end + 1, "<|de|>": end + 2},
        task_to_id={"transcribe": end + 3, "translate": end + 4},
        no_timestamps_token_id=end + 5,
        max_initial_timestamp_index=10,
        suppress_tokens=[end + 1, end + 2, end + 3, end + 4],
    )
    save_text(model, folder)
    hf.WhisperFeatureExtractor(feature_size=16, chunk_length=1, return_attention_mask=True).save_pretrained(
        folder
    )


def reader(folder):
    """Its encoder is narrower than its decoder, so a projection lies between them."""
    encoder = hf.ViTConfig(image_size=32, patch_size=8, **SMALL | {"hidden_size": 16})
    sizes = {name: size for name, size in SEQ2SEQ.items() if not name.startswith("encoder")}
    decoder = hf.TrOCRConfig(max_position_embeddings=48, **sizes)
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    lively(hf.VisionEncoderDecoderModel(config)).save_pretrained(folder)
    pictures = hf.ViTImageProcessorPil(size={"height": 32, "width": 32})
    hf.TrOCRProcessor(pictures, tokenizer()).save_pretrained(folder)


PICTURE_TOKENS = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]
PICTURE_TOKENS += [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
PICTURE_CHAT = (
    "{% for turn in messages %}{% for part in turn['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %} . {% endfor %}"
)


def describer(folder):
    """As SmolVLM: a picture is cut into tiles, and each tile becomes four tokens."""
    words = tokenizer(model_max_length=256, model_input_names=["input_ids", "attention_mask"])
    words.add_special_tokens({"additional_special_tokens": PICTURE_TOKENS})
    text = {"model_type": "llama", "vocab_size": len(words), "max_position_embeddings": 256, **SMALL, **ENDS}
    vision = {"image_size": 32, "patch_size": 8, **SMALL}
    config = hf.Idefics3Config(
        text_config=text, vision_config=vision, image_token_id=len(VOCABULARY), pad_token_id=0
    )
    lively(hf.Idefics3ForConditionalGeneration(config)).save_pretrained(folder)
    tiles = hf.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    hf.Idefics3Processor(tiles, words, image_seq_len=4, chat_template=PICTURE_CHAT).save_pretrained(folder)


def llava(folder):
    words = tokenizer(model_input_names=["input_ids", "attention_mask"])
    words.add_special_tokens({"additional_special_tokens": PICTURE_TOKENS[:1]})
    text = {"model_type": "llama", "vocab_size": len(words), **SMALL, **ENDS}
    vision = {"model_type": "clip_vision_model", "image_size": 32, "patch_size": 16, **SMALL}
    config = hf.LlavaConfig(
        text_config=text, vision_config=vision, image_token_index=len(VOCABULARY), vision_feature_layer=-1
    )
    lively(hf.LlavaForConditionalGeneration(config)).save_pretrained(folder)
    pictures = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    hf.LlavaProcessor(pictures, words, patch_size=16, chat_template=PICTURE_CHAT).save_pretrained(folder)


def entailer(folder):
    classes = {"contradiction": 0, "neutral": 1, "ENTAILMENT": 2}
    save_text(hf.BertForSequenceClassification(bert_config(classes, label2id=classes)), folder)
    (folder / "README.md").write_text("---\npipeline_tag: zero-shot-classification\n---\n")


def detector_of_masks(folder):
    backbone = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    sizes = {
        "d_model": 128,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    config = hf.DetrConfig(backbone_config=backbone, num_queries=4, id2label={0: "cat", 1: "dog"}, **sizes)
    lively(hf.DetrForSegmentation(config), 0.05).save_pretrained(folder)
    hf.DetrImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 96}).save_pretrained(folder)


def instructed_encoder(folder):
    """As INSTRUCTOR: its prompt is read, and left out of the mean."""
    settings = {"prompts": {"query": "the film : "}, "default_prompt_name": "query"}
    save_sentence_modules(
        folder, {"Pooling": MEAN | {"include_prompt": False}, "Normalize": None}, **settings
    )


def _static(folder, table, *modules):
    (folder / table).mkdir(parents=True)
    tokenizer().backend_tokenizer.save(str(folder / table / "tokenizer.json"))
    listed = [(table, "StaticEmbedding"), *((f"1_{kind}", kind) for kind in modules)]
    entries = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (path, kind) in enumerate(listed)
    ]
    (folder / "modules.json").write_text(json.dumps(entries))
    return lively(torch.nn.Embedding(len(VOCABULARY), 32)).weight.detach()


def static_encoder(folder):
    weights = {"embedding.weight": _static(folder, "0_StaticEmbedding")}
    save_file(weights, folder / "0_StaticEmbedding/model.safetensors")


def model2vec(folder):
    """Tokens share their vectors, each with a weight of its own."""
    table, tokens = _static(folder, ".", "Normalize")[:100].clone(), torch.arange(len(VOCABULARY))
    save_file(
        {"embeddings": table, "mapping": tokens % 100, "weights": 1 + tokens / 50},
        folder / "model.safetensors",
    )
    (folder / "config.json").write_text(json.dumps({"model_type": "model2vec", "normalize": True}))


def with_own_code(folder, body):
    """A classifier with remote code. `body` may change `logits`, and sees `input_ids`."""
    classifier(folder)
    (folder / "own_model.py").write_text(
        "import os, time, torch, transformers\n"
        "class OwnModel(transformers.BertForSequenceClassification):\n"
        "    def forward(self, input_ids, attention_mask=None, token_type_ids=None):\n"
        "        logits = super().forward(input_ids, attention_mask, token_type_ids).logits\n"
        f"        {body}\n"
        "        return {'logits': logits}\n"
    )
    edit_json(folder / "config.json", auto_map={"AutoModelForSequenceClassification": "own_model.OwnModel"})


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
