"""All that a sentence-transformers folder does to the answer is repeated, or refused by name.

The references are written out here. A slow test has the library itself as the reference.
"""

import json

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional

from onnxship.core.errors import BadInput
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.readers.text import Text
from support import sentence_folders
from support.checkpoints import VOCABULARY, edit_json
from support.sentence_folders import LONG, PASSAGE, QUERY, TEXT, card_on
from support.steps import Steps, task_of


@pytest.fixture
def made(tmp_path):
    def make(kind):
        getattr(sentence_folders, kind)(tmp_path / kind)
        return tmp_path / kind

    return make


def released(folder, **options):
    return Steps.of(folder, variants="fp32", out=folder.parent / "out", **options).release()


def fed_by_the_gate(folder, *texts):
    return task_of(folder).reader.encode([Sample(Text(*texts), "")]).tensors["input_ids"][0].tolist()


def ids_of(folder, *texts, **options):
    return transformers.AutoTokenizer.from_pretrained(folder)(*texts, **options).input_ids


@torch.no_grad()
def run(folder, ids, auto=transformers.AutoModel, **inputs):
    return auto.from_pretrained(folder)(torch.tensor([ids]), **inputs)[0][0]


def test_a_text_goes_through_the_chat_template_and_keeps_its_ending_when_it_is_cut(made):
    release = released(folder := made("chatting_encoder"))
    for text in (TEXT, LONG):
        whole = ids_of(
            folder, f"a : the train [SEP] the : {text} [SEP] film was [CLS]", add_special_tokens=False
        )
        # The library finds the ending by two fillers. Both are unknown here, and so count as part of it.
        ids = whole if len(whole) <= 40 else [*whole[:35], VOCABULARY.index("[UNK]"), *whole[-4:]]

        card = card_on(release, text)

        assert card["feed"]["input_ids"][0].tolist() == fed_by_the_gate(folder, text) == ids
        np.testing.assert_allclose(card["outputs"]["sentence_embedding"][0], run(folder, ids)[-1], atol=1e-4)


def test_a_template_that_the_model_does_not_use_stays_unused(copy_of):
    ((folder := copy_of("sentence_encoder")) / "chat_template.jinja").write_text(sentence_folders.TEMPLATE)
    assert fed_by_the_gate(folder, TEXT) == ids_of(folder, TEXT)


@pytest.mark.parametrize(("options", "length"), [({}, 20), ({"max_length": 12}, 12)])
def test_the_tokenizer_is_loaded_and_called_as_the_folder_says(options, length, made):
    release = released(folder := made("bare_encoder"), **options)
    ids = ids_of(folder, LONG + TEXT, add_special_tokens=False)[-length:]
    assert card_on(release, LONG + TEXT)["feed"]["input_ids"][0].tolist() == ids
    assert fed_by_the_gate(release.folder, LONG + TEXT) == ids and release.manifest.max_length == length


def test_every_reader_of_the_release_puts_texts_in_lower_case(made):
    release = released(folder := made("lowering_encoder"))
    ids = ids_of(folder, TEXT.lower())
    assert ids_of(folder, TEXT) != ids == fed_by_the_gate(folder, TEXT)
    assert card_on(release)["feed"]["input_ids"][0].tolist() == ids
    assert tokenizers.Tokenizer.from_file(str(release.folder / "tokenizer.json")).encode(TEXT).ids == ids
    assert json.loads((release.folder / "sentence_bert_config.json").read_text())["do_lower_case"]


def test_a_cross_encoder_whose_head_is_a_chain_of_modules(made):
    release = released(folder := made("chained_reranker"))
    pair = transformers.AutoTokenizer.from_pretrained(folder)(QUERY, PASSAGE)
    first, norm, last = (load_file(path) for path in sorted(folder.glob("*/model.safetensors")))
    vector = run(folder, pair.input_ids, token_type_ids=torch.tensor([pair.token_type_ids]))[0]
    vector = functional.linear(vector, first["linear.weight"], first["linear.bias"]).tanh()
    vector = functional.layer_norm(vector, [16], norm["norm.weight"], norm["norm.bias"])
    logit = functional.linear(vector, last["linear.weight"], last["linear.bias"])

    card = card_on(release)

    np.testing.assert_allclose(card["outputs"]["logits"][0], logit, atol=1e-4)
    np.testing.assert_allclose([card["answer"][0]["score"]], logit.sigmoid(), atol=1e-4)
    assert release.manifest.task == "text-classification"
    assert "import CrossEncoder" not in (release.folder / "README.md").read_text()


def test_a_language_model_that_scores_pairs_ships_as_a_reranker(made):
    release = released(folder := made("asking_reranker"))
    ids = ids_of(
        folder, f"two : {QUERY} [SEP] dogs : {PASSAGE} [SEP] film was [CLS]", add_special_tokens=False
    )
    logits = run(folder, ids, transformers.AutoModelForCausalLM)[-1]
    card = card_on(release)
    np.testing.assert_allclose([card["answer"][0]["score"]], [logits[20] - logits[30]], atol=1e-4)
    assert card["model"].tokenizer.padding_side == "left"


def test_a_rerankers_prompt_and_length_apply(made):
    task = task_of(folder := made("prompted_reranker"))
    assert fed_by_the_gate(folder, QUERY, PASSAGE) == ids_of(folder, f"the film : {QUERY}", PASSAGE)
    assert task.reader.max_length == 32


@pytest.mark.parametrize("place", [0, 1, 2, 3])
def test_a_module_class_of_the_users_own_is_never_taken_for_the_stock_one(place, copy_of):
    modules = json.loads((path := copy_of("sentence_encoder") / "modules.json").read_text())
    modules[place]["type"] = own = "my_modules." + modules[place]["type"].rpartition(".")[2]
    path.write_text(json.dumps(modules))
    with pytest.raises(BadInput, match=f"a {own} module.*--factory"):
        assert Steps.of(path.parent).checkpoint


@pytest.mark.parametrize(
    ("kind", "modules", "named"),
    [
        ("encoder", ["sentence_transformers.models.Transformer", "heads.Scorer"], "heads.Scorer"),
        (
            "encoder",
            [f"sentence_transformers.models.{it}" for it in ("Transformer", "LSTM")],
            "a LSTM module",
        ),
        ("classifier", ["custom_st.Transformer"], "custom_st.Transformer"),
        ("static_encoder", ["mine.StaticEmbedding"], "no config.json"),
    ],
)
def test_no_module_is_left_out(kind, modules, named, copy_of):
    ((folder := copy_of(kind)) / "modules.json").write_text(json.dumps([{"type": it} for it in modules]))
    with pytest.raises(BadInput, match=named):
        assert Steps.of(folder).checkpoint


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"processing_kwargs": {"text": {"split_special_tokens": True}}}, "split_special_tokens"),
        ({"config_args": {"num_hidden_layers": 0}}, "num_hidden_layers"),
        ({"tokenizer_name_or_path": "acme/other"}, "tokenizer_name_or_path"),
        ({"query_expansion": {"length": 32}}, "query_expansion"),
        ({"transformer_task": "retrieval"}, "retrieval"),
        ({"modality_config": {"text": {"method_output_name": "pooler_output"}}}, "pooler_output"),
    ],
)
def test_a_setting_that_is_not_repeated_is_refused_by_name(settings, named, copy_of):
    edit_json((folder := copy_of("sentence_encoder")) / "sentence_bert_config.json", **settings)
    with pytest.raises(BadInput, match=named):
        assert Steps.of(folder).checkpoint


def test_a_modules_weights_are_all_used(copy_of):
    folder = copy_of("sentence_encoder")
    save_file({"attention.weight": torch.ones(1, 32)}, folder / "1_Pooling/model.safetensors")
    with pytest.raises(BadInput, match=r"no place: attention\.weight"):
        assert Steps.of(folder).exported


def test_old_modules_beside_a_classifier_do_not_hide_its_head(copy_of, tiny):
    folder = copy_of("sentence_encoder")
    transformers.BertForSequenceClassification.from_pretrained(tiny("classifier")).save_pretrained(folder)
    with pytest.raises(BadInput, match=r"no place: classifier.*--task"):
        assert Steps.of(folder).exported
    assert not task_of(folder, task="text-classification").reader.sentence.modules


def test_a_module_in_a_folder_of_any_name_ships(copy_of):
    ((folder := copy_of("sentence_encoder")) / "2_Dense").rename(folder / "projection")
    (folder / "modules.json").write_text(
        (folder / "modules.json").read_text().replace("2_Dense", "projection")
    )
    assert "projection/model.safetensors" in Steps.of(folder).checkpoint.companions
