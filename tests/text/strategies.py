"""Hypothesis strategies for text with awkward sentence boundaries."""

from hypothesis import strategies as st

_PARTS = ["Dr.", "kiln", "Oven", "3.5", ". ", "? ", "\n", "\n- ", " ", ": ", "窑", "。", "é", '"', "x" * 450]
texts = st.lists(st.sampled_from(_PARTS), max_size=25).map("".join)
