import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models import copy_small_tokenizer, create_tiny_model


@pytest.fixture(scope="package")
def run_script(tmp_path_factory):
    """Run a module of `scripts` on a tiny saved model, require exit code 0, and return its JSON output."""
    directory, tokenizer = tmp_path_factory.mktemp("model"), copy_small_tokenizer()
    create_tiny_model(vocab_size=len(tokenizer)).save_pretrained(directory)
    tokenizer.save_pretrained(directory)

    def run(name):
        command = [sys.executable, "-m", f"tests.lifecycle.scripts.{name}", directory]
        root = Path(__file__).parents[2]
        result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
        return json.loads(result.stdout)

    return run
