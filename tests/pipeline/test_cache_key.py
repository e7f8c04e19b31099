"""LangChain's cache key changes exactly when a reply can."""

import hashlib
import shutil
from dataclasses import replace

import pytest
from huggingface_hub import get_session
from langchain_core.caches import InMemoryCache

from ccd_integrations import CCDChatModel
from ccd_integrations.errors import InputError
from ccd_integrations.methods import get_method
from ccd_integrations.model_loader import fingerprint
from ccd_integrations.pipeline import cache_key


def get_key(**settings):
    return CCDChatModel(**settings)._get_llm_string()


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / "model").mkdir()
    (directory / "model.safetensors").write_text("first")
    return directory


@pytest.fixture
def no_network(monkeypatch):
    """Fails with a `BaseException`, which no library suppresses."""
    monkeypatch.setattr(type(get_session()), "send", lambda *_, **__: pytest.fail("an HTTP request was sent"))
    monkeypatch.setattr(fingerprint, "resolve_file", lambda *_: pytest.fail("a download was started"))


@pytest.mark.parametrize("setting", ["model", "tokenizer", "amateur", "intervention"])
def test_key_covers_file_content(directory, tmp_path, setting):
    path = directory / "model.safetensors"
    settings = {"model": tmp_path, setting: path if setting == "intervention" else directory}
    first = get_key(**settings)
    (directory / "notes.txt").write_text("irrelevant")
    path.write_text("first")
    assert get_key(**settings) == first
    path.write_text("second")
    assert get_key(**settings) != first


def test_key_covers_per_call_intervention_content(directory, tmp_path):
    llm, path = CCDChatModel(model=tmp_path), directory / "model.safetensors"
    first = llm._get_llm_string(intervention=path)
    path.write_text("second")
    assert llm._get_llm_string(intervention=path) != first


def test_key_covers_method_version(directory, monkeypatch):
    first = get_key(model=directory)
    monkeypatch.setattr(cache_key, "get_method", lambda name: replace(get_method(name), version=1000))
    assert get_key(model=directory) != first


def test_files_are_hashed_once(directory, monkeypatch):
    first = get_key(model=directory, amateur=directory)
    monkeypatch.delattr(hashlib, "file_digest")
    assert get_key(model=directory, amateur=directory) == first


@pytest.mark.parametrize("filename", ["config.json", "tokenizer.json"])
def test_hub_id_uses_the_cached_commit_offline(tmp_path, directory, no_network, filename):
    repository = tmp_path / "models--example--model"
    (repository / "refs").mkdir(parents=True)
    keys = []
    for commit in ("a" * 40, "b" * 40, "a" * 40):
        shutil.rmtree(repository / "snapshots", ignore_errors=True)
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "snapshots" / commit / filename).write_text("{}")
        (repository / "refs/main").write_text(commit)
        keys.append(get_key(model=directory, amateur="example/model", model_kwargs={"cache_dir": tmp_path}))
    assert keys[0] == keys[2] != keys[1]


def test_constructor_does_not_contact_the_hub(make_client, tmp_path, no_network):
    make_client(model="example/not-downloaded", model_kwargs={"cache_dir": tmp_path})


def test_missing_intervention_raises_input_error_with_a_cache(scripted_model, no_network):
    llm = CCDChatModel(**scripted_model.settings, cache=InMemoryCache())
    with pytest.raises(InputError, match="Cannot read the intervention"):
        llm.invoke("Hi", intervention="missing.safetensors")


def test_key_ignores_hub_token(directory):
    assert get_key(model=directory, model_kwargs={"token": "a"}) == get_key(model=directory)


def test_key_is_stable(tmp_path, monkeypatch):
    """A different hash invalidates users' stored caches."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    keys = {get_key(model="model", max_tokens=8, draft_model=name) for name in ("auto", None)}
    assert [hashlib.sha256(key.encode()).hexdigest()[:12] for key in keys] == ["c660a6194351"]
