"""Reads the visible text of an HTML page, without its navigation."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from bs4 import BeautifulSoup, NavigableString, PageElement, Tag

from ccd_integrations.errors import InputError
from ccd_integrations.retrieval.blocks import Block, convert_table
from ccd_integrations.text.files import guard_parse, read_bytes

_IGNORED_TAGS = {"head", "script", "style", "template", "noscript", "nav", "svg"}
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCK_TAGS = {
    *_HEADING_LEVELS, "address", "article", "aside", "blockquote", "br", "dd", "details", "div", "dt",
    "figcaption", "footer", "header", "hr", "li", "main", "option", "p", "pre", "section", "summary", "table",
    "td", "th", "tr",
}  # fmt: skip
_MAX_CELL_SPAN = 100


def read_blocks(path: Path) -> list[Block]:
    with guard_parse(path, "HTML"):
        page = BeautifulSoup(read_bytes(path), "lxml")
        if page.find("meta", {"name": "generator", "content": "ccd eval"}):
            raise InputError(f"{path} is an evaluation report, which quotes false claims.")
        return list(_extract_blocks(page))


def _extract_blocks(root: Tag) -> Iterator[Block]:
    for is_inline, parts in groupby(_traverse_children(root), lambda part: isinstance(part, str)):
        if is_inline:
            yield Block(" ".join("".join(map(str, parts)).split()))
        else:
            yield from (part for part in parts if isinstance(part, Block))


def _traverse_children(root: Tag) -> Iterator[str | Block | None]:
    """Yield inline text, complete blocks, and `None` between paragraphs. Iterative, for deep nesting."""
    stack: list[PageElement | None] = list(reversed(root.contents))
    while stack:
        node = stack.pop()
        if node is None or type(node) is NavigableString:  # its subclasses are comments and declarations
            yield node
        elif not isinstance(node, Tag) or _is_ignored(node):
            continue
        elif node.name in _HEADING_LEVELS:
            yield Block(_extract_text(node), _HEADING_LEVELS[node.name])
        elif node.name == "pre":
            yield Block(node.get_text().strip())
        elif node.name == "table" and not node.find(["table", *_HEADING_LEVELS]):  # otherwise a page layout
            yield from _extract_table(node)
        else:
            boundary = [None] if node.name in _BLOCK_TAGS else []
            stack += [*boundary, *reversed(node.contents), *boundary]


def _is_ignored(tag: Tag) -> bool:
    is_permalink = tag.name == "a" and tag.string == "¶"  # documentation generators append one to a heading
    is_navigation = tag.get("role") == "navigation"
    return tag.name in _IGNORED_TAGS or tag.has_attr("hidden") or is_navigation or is_permalink


def _extract_text(tag: Tag) -> str:
    return " ".join(block.text for block in _extract_blocks(tag) if block.text)


def _extract_table(table: Tag) -> Iterator[Block]:
    yield from (Block(_extract_text(caption)) for caption in table.find_all("caption"))
    rows = [row.find_all(["td", "th"]) for row in table.find_all("tr")]
    grid: list[dict[int, str]] = [{} for _ in rows]
    for index, cells in enumerate(rows):
        column = 0
        for cell in cells:
            while column in grid[index]:  # occupied by a cell that spans from above or from the left
                column += 1
            values = dict.fromkeys(range(column, column + _get_span(cell, "colspan")), _extract_text(cell))
            for spanned_row in grid[index : index + _get_span(cell, "rowspan")]:
                spanned_row |= values
    texts = [[row.get(column, "") for column in range(max(row) + 1)] for row in grid if row]
    yield from convert_table(texts, has_header=bool(rows) and all(cell.name == "th" for cell in rows[0]))


def _get_span(cell: Tag, attribute: str) -> int:
    value = str(cell.get(attribute, "")).strip()
    return min(max(1, int(value)), _MAX_CELL_SPAN) if value.isdecimal() else 1
