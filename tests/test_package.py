import ast
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from huggingface_hub import snapshot_download
from llama_index.core import Settings

from ccd_integrations.settings import DEFAULT_MODEL
from tests.models import LEADING, NEUTRAL, SMALL
from tests.support.texts import WINDOW

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    install = ["-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([sys.executable, *install, "--target", directory, ROOT], check=True)
    return directory


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("name", "call", "other_framework"),
    [("CCDChatModel", "invoke", "llama_index"), ("CCDLLM", "complete", "langchain_core")],
)
def test_wheel_works_offline_with_local_model_and_imports_one_framework(
    chat, wheel_directory, monkeypatch, name, call, other_framework
):
    model = snapshot_download(SMALL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*")
    chat.invoke(LEADING, max_tokens=1, sources=[])  # downloads the checker's models
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    program = (
        "import sys, ccd_integrations as c\n"
        "print(c.__file__)\n"
        f"print(repr(c.{name}(model={model!r}, max_tokens=2).{call}({LEADING!r}, sources=[])))\n"
        f"assert {other_framework!r} not in sys.modules"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=wheel_directory, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    package_path, reply = result.stdout.splitlines()
    assert package_path == str(wheel_directory / "ccd_integrations/__init__.py")
    assert f"'neutral_question': '{NEUTRAL}'" in reply
    assert (wheel_directory / "ccd_integrations/py.typed").exists()


def run_with_small_model(blocks):
    exec(
        re.sub(
            r"(CCD(?!ReportCollector|Support)\w+)\(\)",
            rf"\1(model={SMALL!r}, max_tokens=60)",
            "\n".join(blocks),
        ),
        {},
    )


@pytest.mark.smoke
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{page}.md"
            for page in ("langchain", "llama-index", "premises", "method", "explanation", "support")
        ),
    ],
)
def test_documented_code_runs(page, chat, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    run_with_small_model(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))
    expected = WINDOW if page in ("README.md", "docs/support.md") else NEUTRAL
    assert expected in capsys.readouterr().out


NOTEBOOKS = {
    "1_langchain_rag": "'verdict': 'supported'",
    "2_llama_index_chat": "contradicted",
    "3_agent": "'verdict': ",
    "4_measure_and_choose": "ccd-paper: ",
}


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path, chat, monkeypatch, capsys):
    """In this process, since a kernel would spend most of its time on imports."""
    monkeypatch.chdir(path.parent)
    for name in ("llm", "embed_model"):
        monkeypatch.setattr(Settings, name, getattr(Settings, name))
    variables = {}
    for cell in (cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"):
        assert cell.execution_count, "saved without its outputs"
        source = cell.source.replace(DEFAULT_MODEL, SMALL).replace("ROWS = 12", "ROWS = 2")
        if path.stem in ("1_langchain_rag", "2_llama_index_chat"):  # their verdicts need no full reply
            source = re.sub(r'(max_tokens=|"max_new_tokens": )\d\d', r"\g<1>12", source)
        # As in a notebook, a cell's closing expression is shown.
        exec(compile(ast.Interactive(ast.parse(source).body), path.name, "single"), variables)
    assert NOTEBOOKS[path.stem] in capsys.readouterr().out
