"""Constructs of software documentation."""

import pytest

from ccd_integrations.retrieval.chunks import build_chunks
from ccd_integrations.retrieval.readers import read_blocks
from ccd_integrations.text.files import read_text


def read_chunks(path, text):
    path.write_text(text, "utf-8")
    return [(chunk.text, chunk.location) for chunk in build_chunks(path.name, read_blocks(path))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_valid_utf_8_is_never_detected_as_another_encoding(tmp_path, encoding):
    (path := tmp_path / "notes.md").write_text("`tést` ", encoding)
    assert read_text(path) == "`tést` "


def test_front_matter_is_not_a_heading(tmp_path):
    assert read_chunks(tmp_path / "faq.md", "---\nplan: Basic\n---\n\n## Backups\n\nKept for 7 days.\n") == [
        ("plan: Basic", {"line": 2}),
        ("# Backups\nKept for 7 days.", {"section": "Backups", "line": 7}),
    ]


def test_markdown_comment_is_not_read(tmp_path):
    text = "<!--\nIt was 90 days.\n-->\n\nKept for 7 days.\n"
    assert read_chunks(tmp_path / "faq.md", text) == [("Kept for 7 days.", {"line": 5})]


def test_navigation_and_permalinks_are_not_read(tmp_path):
    text = (
        '<div role="navigation"><h3>Navigation</h3>Home</div>'
        '<h1>Backups<a href="#backups">&para;</a></h1><p>Kept for 7 days.</p>'
    )
    assert read_chunks(tmp_path / "faq.html", text) == [
        ("# Backups\nKept for 7 days.", {"section": "Backups"})
    ]
