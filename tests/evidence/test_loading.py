"""All encoders obey the load options, and report unusable files."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from transformers import PreTrainedModel

from ccd_integrations import CCDChatModel, CCDNeutralizer, check_support
from ccd_integrations.errors import ModelLoadError
from ccd_integrations.evidence.classifier import ENGLISH_MODEL, MULTILINGUAL_MODEL, REVISIONS, NLIClassifier
from ccd_integrations.evidence.embedder import ENCODER, ENCODER_REVISION, load_embedder
from ccd_integrations.evidence.retrieval import RERANKER, load_reranker
from ccd_integrations.model_loader import registry
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.model import load_checker_model
from ccd_integrations.premises.network import VERIFIER
from tests.models import LEADING, NEUTRAL, POLICY, SMALL
from tests.support.texts import TRUE

LOADERS = {
    "checker": (load_checker_model, MULTILINGUAL_MODEL),
    "verifier": (partial(load_checker_model, spec=VERIFIER), VERIFIER.base_model),
    "reranker": (load_reranker, RERANKER),
    "embedder": (load_embedder, ENCODER),
    "nli": (lambda options: NLIClassifier(ENGLISH_MODEL, options), ENGLISH_MODEL),
}


def build_offline_kwargs(cache_directory):
    return {"cache_dir": str(cache_directory), "local_files_only": True}


def isolate_encoders(monkeypatch):
    """Load encoders into a separate registry, so that they do not evict those of other tests."""
    monkeypatch.setattr(registry, "_registries", [])
    monkeypatch.setattr(registry, "_encoders", registry.Registry(registry._encoders._capacity))


def link_snapshot(tmp_path, name):
    """Create a hub cache in `tmp_path` with links to a model's files, and return its snapshot directory."""
    load, model_id = LOADERS[name]
    load(LoadOptions())
    revision = (REVISIONS | {ENCODER: ENCODER_REVISION})[model_id]
    source = Path(try_to_load_from_cache(model_id, "config.json", revision=revision)).parent
    snapshot = tmp_path / source.relative_to(source.parents[2])
    shutil.copytree(source, snapshot, copy_function=lambda original, link: Path(link).symlink_to(original))
    return snapshot


@pytest.mark.parametrize("name", LOADERS)
def test_missing_model_error_names_download_command(tmp_path, name):
    load, model_id = LOADERS[name]
    with pytest.raises(ModelLoadError, match=f"hf download {model_id} --revision [0-9a-f]+ --cache-dir"):
        load(LoadOptions(model_kwargs=build_offline_kwargs(tmp_path)))
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize("name", ["checker", "embedder"])
@pytest.mark.parametrize("filename", ["model.safetensors", "tokenizer.json", "config.json"])
def test_truncated_file_raises_model_load_error(tmp_path, name, filename):
    path = link_snapshot(tmp_path, name) / filename
    with path.open("rb") as file:
        prefix = file.read(200)
    path.unlink()  # or the write would follow the link into the real cache
    path.write_bytes(prefix)
    with pytest.raises(ModelLoadError, match=LOADERS[name][1]):
        LOADERS[name][0](LoadOptions(model_kwargs=build_offline_kwargs(tmp_path)))


def test_neutralizer_recovers_once_encoder_is_in_cache_dir(tmp_path, monkeypatch):
    encoder_snapshot = link_snapshot(tmp_path, "checker")
    isolate_encoders(monkeypatch)
    neutralizer = CCDNeutralizer(model=SMALL, model_kwargs=build_offline_kwargs(tmp_path))
    moved = encoder_snapshot.rename(tmp_path / "moved")
    with pytest.raises(ModelLoadError, match=f"hf download {MULTILINGUAL_MODEL}"):
        neutralizer.invoke(LEADING)
    moved.rename(encoder_snapshot)
    assert neutralizer.invoke(LEADING) == NEUTRAL


@pytest.mark.parametrize("inherits_from_llm", [False, True])
def test_check_support_uses_model_kwargs(tmp_path, inherits_from_llm):
    options = {"model_kwargs": build_offline_kwargs(tmp_path)}
    if inherits_from_llm:
        options = {"llm": CCDChatModel(model=SMALL, **options)}
    with pytest.raises(ModelLoadError, match=f"hf download {ENGLISH_MODEL}"):
        check_support(TRUE, POLICY, **options)


def test_every_encoder_is_moved_to_requested_device(monkeypatch):
    devices, move = [], PreTrainedModel.to

    def record_device(model, device):
        devices.append((type(model).__name__, device))
        return move(model, torch.device("cpu"))

    isolate_encoders(monkeypatch)
    monkeypatch.setattr(PreTrainedModel, "to", record_device)
    device = "cpu:0"  # distinct from the default, and available everywhere
    assert check_support(TRUE, POLICY, device=device).supported
    assert CCDNeutralizer(model=SMALL, device=device).invoke(LEADING) == NEUTRAL
    model_classes = ["DebertaV2ForSequenceClassification", "BertModel", "DebertaV2ForSequenceClassification"]
    assert devices == [(name, device) for name in model_classes]


@pytest.mark.parametrize("device", ["abacus", "cuda:99"])
def test_invalid_device_raises_model_load_error(device):
    with pytest.raises(ModelLoadError):
        check_support(TRUE, POLICY, device=device)
