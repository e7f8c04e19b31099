"""Splits a prompt at its line ends, sentence ends and markup, and hashes each segment's features."""

import re
import zlib
from dataclasses import dataclass
from itertools import pairwise

from ccd_integrations.premises.sections import trim_range
from ccd_integrations.text.words import UNSPACED

FEATURE_COUNT = 1 << 15

_BOUNDARY = re.compile(
    r"\n|(?<=[.!?:])(?=[\s\]}'`*])"
    r'|(?<=[。！？：>\]】"“”«»「」])|(?=[<\[【"“”«»「」])'
    r"| (?=[-—|#/=]{1,3} )|(?<=[\s*|#/-][-—|*#/])(?= )"  # around a separator or a bullet, such as `||`
)
_TOKEN = re.compile(rf"{UNSPACED.pattern}|[^\W\d_]+|\d+|(\S)\1*")
_MAX_EDGE_CHARACTERS = 30_000
_MAX_SEGMENT_CHARACTERS = 300
_STEM_LENGTH = 6


@dataclass(frozen=True)
class Segment:
    start: int
    end: int
    word_ids: list[int]
    shape_ids: list[int]
    """Its first and last tokens, its length, and the line breaks around it. Always equally many."""


def split_segments(text: str, edge_count: int) -> list[Segment]:
    """Return at most the first and the last `edge_count` segments."""
    tail_start = max(_MAX_EDGE_CHARACTERS, len(text) - _MAX_EDGE_CHARACTERS)
    matches = [*_BOUNDARY.finditer(text, 0, _MAX_EDGE_CHARACTERS), *_BOUNDARY.finditer(text, tail_start)]
    trimmed = (
        trim_range(text, *each) for each in pairwise([0, *(match.end() for match in matches), len(text)])
    )
    ranges = [(start, end) for start, end in trimmed if start < end]
    edges = [0, *(edge for each in ranges for edge in each), len(text)]
    gaps = [min(text.count("\n", *gap), 2) for gap in zip(edges[::2], edges[1::2], strict=True)]
    gaps[0] = gaps[-1] = -1
    indices = list(range(len(ranges)))
    del indices[edge_count:-edge_count]
    return [_build_segment(text, *ranges[index], gaps[index], gaps[index + 1]) for index in indices]


def _build_segment(text: str, start: int, end: int, gap_before: int, gap_after: int) -> Segment:
    part = text[start : min(end, start + _MAX_SEGMENT_CHARACTERS)]
    tokens = [_normalize_token(match[0]) for match in _TOKEN.finditer(part)]
    case = "upper" if part.isupper() else "capital" if part[0].isupper() else "other"
    shapes = [tokens[0], tokens[-1], text[end - 1], case, len(tokens).bit_length(), gap_before, gap_after]
    return Segment(
        start,
        end,
        list(map(_hash_feature, tokens)),
        [_hash_feature(f"{index} {shape}") for index, shape in enumerate(shapes)],
    )


def _normalize_token(token: str) -> str:
    return "0" if token.isdigit() else token[: _STEM_LENGTH if token.isalpha() else 2].casefold()


def _hash_feature(feature: str) -> int:
    return zlib.crc32(feature.encode()) % FEATURE_COUNT
