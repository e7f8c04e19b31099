"""Reads Markdown. Inline markup is kept, since models read it well."""

import re
from collections.abc import Iterator
from pathlib import Path

from markdown_it import MarkdownIt

from ccd_integrations.retrieval.blocks import Block, format_table_row
from ccd_integrations.text.files import read_text

_FRONT_MATTER = re.compile(r"\A---(\n(?:.+\n)+?)---$", re.MULTILINE)
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)


def read_blocks(path: Path) -> Iterator[Block]:
    text = _FRONT_MATTER.sub(r"\1", read_text(path))  # its closing delimiter would make it a heading
    tokens = MarkdownIt().enable("table").disable("inline").parse(text)
    header: list[str] = []
    cells: list[str] = []
    line, list_marker = 1, ""
    for index, token in enumerate(tokens):
        line = token.map[0] + 1 if token.map else line
        match token.type:
            case "heading_open":
                yield Block(" ".join(tokens[index + 1].content.split()), int(token.tag[1]), line=line)
            case "list_item_open":
                list_marker = f"{token.info}{token.markup} "
            case "paragraph_open":
                yield Block(list_marker + " ".join(tokens[index + 1].content.split()), line=line)
                list_marker = ""
            case "html_block":
                yield Block(_COMMENT.sub("", token.content).rstrip(), line=line)
            case "fence" | "code_block":
                yield Block(token.content.rstrip(), line=line + (token.type == "fence"))
            case "table_open":
                header = []
            case "th_open" | "td_open":
                (header if token.tag == "th" else cells).append(tokens[index + 1].content)
            case "tr_close":
                yield Block(format_table_row(cells, header), line=line)
                cells = []
