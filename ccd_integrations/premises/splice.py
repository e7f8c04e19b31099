"""Replaces a clause of a message and repairs the punctuation at the cut. All other text is copied."""

from ccd_integrations.text.words import UNSPACED

_SEPARATORS = " \t,;，、；،—–"
_TERMINATORS = tuple(".!?…。！？؟।")
_CLAUSE_ENDS = (*_TERMINATORS, *':："”」)\n')


def replace_clause(text: str, start: int, end: int, replacement: str = "") -> str:
    before, clause, after = text[:start], text[start:end], text[end:]
    space, period, comma = ("", "。", "，") if UNSPACED.search(text) else (" ", ".", ",")
    if before.endswith("(") and after.startswith(")"):
        before, after = before[:-1].rstrip(), after[1:]
        return f"{before} {replacement}{after}" if replacement else before + after
    before, after = (
        before.rstrip(f"{_SEPARATORS}¿¡").removesuffix(" -"),
        after.lstrip(_SEPARATORS).removeprefix("- "),
    )
    if before and not before.endswith(_CLAUSE_ENDS):
        if replacement or not after:
            before += clause[-1] if not replacement and clause.endswith(_TERMINATORS) else period
        else:
            before += clause[-1] if clause.endswith(_TERMINATORS) else comma
    elif clause[0].isupper() and not clause.endswith(_TERMINATORS) and after.partition(" ")[0].islower():
        after = after[0].upper() + after[1:]  # it now starts the sentence
    for part in filter(None, (replacement, after)):
        before += part if not before or before.endswith("\n") or part.startswith("\n") else space + part
    return before
