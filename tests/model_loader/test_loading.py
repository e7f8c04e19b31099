"""Loading, sharing and freeing models."""

import gc
import weakref

import pytest
import torch
from transformers import BitsAndBytesConfig

import ccd_integrations
from ccd_integrations import CCDChatModel
from ccd_integrations.backends import local, runtime
from ccd_integrations.errors import ModelLoadError
from ccd_integrations.lifecycle.process import join_threads
from ccd_integrations.model_loader import registry
from ccd_integrations.model_loader.identity import compute_digest
from tests.models import LEADING, copy_small_tokenizer, create_tiny_model


@pytest.fixture(scope="module")
def tokenizer():
    return copy_small_tokenizer()


@pytest.fixture
def save_model(tmp_path, tokenizer):
    def save(name, scale=1):
        model = create_tiny_model(vocab_size=len(tokenizer))
        model.lm_head.weight.data *= scale
        model.save_pretrained(tmp_path / name)
        if not (tmp_path / name / "tokenizer.json").exists():
            tokenizer.save_pretrained(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture(autouse=True)
def runners(monkeypatch):
    """Weak references to each loaded runner. A separate registry keeps other tests' models loaded."""
    monkeypatch.setattr(registry, "_registries", [])
    monkeypatch.setattr(runtime, "_runtimes", registry.Registry(runtime._runtimes._capacity))
    references, load_runner = [], local.load_runner

    def record(*arguments):
        references.append(weakref.ref(runner := load_runner(*arguments)))
        return runner

    monkeypatch.setattr(local, "load_runner", record)
    return references


def list_live_runners(runners):
    assert join_threads(20)
    gc.collect()
    return [reference() is not None for reference in runners]


def invoke(model):
    llm = model if isinstance(model, CCDChatModel) else CCDChatModel(model=model)
    return llm.invoke("Hi", method="plain", max_tokens=4).text


def test_recently_used_models_stay_loaded_up_to_the_bound(save_model, runners):
    first, second, third = map(save_model, "abc")
    for directory in (first, second, first, second, first):
        invoke(directory)
        gc.collect()
    assert len(runners) == 2
    invoke(third)
    assert list_live_runners(runners) == [True, False, True]


def test_unload_models_frees_the_weights_of_live_adapters(save_model, runners):
    llm = CCDChatModel(model=save_model("a"))
    expected = invoke(llm)
    stream = llm.stream("Hi", method="plain", max_tokens=4)
    text = next(stream).text
    ccd_integrations.unload_models()
    assert text + "".join(chunk.text for chunk in stream) == expected
    assert list_live_runners(runners) == [False]
    assert invoke(llm) == expected


def test_new_adapter_loads_replaced_weights(save_model):
    old_adapter = CCDChatModel(model=save_model("a"))
    old_text, old_key = invoke(old_adapter), old_adapter._get_llm_string()
    new_adapter = CCDChatModel(model=save_model("a", scale=-1))
    assert invoke(new_adapter) != old_text == invoke(old_adapter)
    assert new_adapter._get_llm_string() != old_key == old_adapter._get_llm_string()


def test_equal_quantization_configs_select_the_same_model():
    configs = [BitsAndBytesConfig(bnb_4bit_compute_dtype=dtype) for dtype in (torch.half, torch.half, None)]
    first, second, third = map(compute_digest, configs)
    assert first == second != third


@pytest.mark.parametrize("pattern", ["tokenizer.json", "tokenizer*"])
def test_directory_without_vocabulary_raises_model_load_error(make_client, save_model, pattern):
    directory = save_model("a")
    for path in directory.glob(pattern):
        path.unlink()
    with pytest.raises(ModelLoadError, match=directory.parent.name):
        make_client(model=directory, method="plain").invoke("Hi")


def test_missing_encoder_error_gives_the_download_command(save_model, tmp_path):
    model_kwargs = {"cache_dir": tmp_path / "empty", "local_files_only": True}
    with pytest.raises(ModelLoadError, match="hf download"):
        CCDChatModel(model=save_model("a"), model_kwargs=model_kwargs).invoke(LEADING)


def test_provider_model_name_suggests_wrapping():
    llm = CCDChatModel(model="gpt-4o", method="plain", model_kwargs={"local_files_only": True})
    with pytest.raises(ModelLoadError, match="pass its chat model as model="):
        llm.invoke("Hello")
