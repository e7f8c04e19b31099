import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import DebertaV2Config, DebertaV2Model

from ccd_integrations.evidence.deberta import DebertaEncoder
from ccd_integrations.evidence.passages import split_passages
from ccd_integrations.text.documents import Document, format_labels


def split_text(text):
    return list(split_passages(Document(text, "id")))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_table_rows_name_their_columns(newline):
    passages = split_text(
        newline.join(["Fares.", "| Ticket | Price |", "|:--|--:|", "| Flex | 45 |", "Note."])
    )
    assert [passage.text for passage in passages] == ["Fares.", "Ticket: Flex; Price: 45", "Note."]
    assert passages[1].quotation == "| Flex | 45 |"


def test_json_records_are_whole():
    passages = split_text(json.dumps([{"id": 1, "note": "Late. Lost."}, {"id": 2}], indent=2))
    assert [passage.text for passage in passages] == ['[ { "id": 1, "note": "Late. Lost." }', '{ "id": 2 } ]']


def test_metadata_lines_apply_to_the_text_below():
    passages = split_text("plan: Basic\npage: 7\n\nKept 7 days.\n\nplan: Team\npage: 8\n\nKept 90 days.")
    metadata = [passage.metadata for passage in passages if passage.text.startswith("Kept")]
    assert format_labels(metadata, "Team keeps 7 days?") == ["[plan: Basic] ", "[plan: Team] "]
    assert format_labels(metadata, "And on page 7?") == ["[page: 7] ", "[page: 8] "]


@given(
    st.lists(st.sampled_from(["a: b", "# c", "|d|e|", "|-|-|", "\n", "\n\n", "Word. ", "{}", ","])).map(
        "".join
    )
)
def test_passages_are_ordered_and_disjoint(text):
    edges = [0, *(edge for passage in split_text(text) for edge in (passage.start, passage.end)), len(text)]
    assert edges == sorted(edges)


@pytest.mark.parametrize("length", [5, 40])
def test_deberta_encoder_matches_transformers(length):
    torch.manual_seed(0)
    config = DebertaV2Config(
        vocab_size=50, hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=64,
        relative_attention=True, position_buckets=8, max_position_embeddings=16, share_att_key=True,
        pos_att_type=["p2c", "c2p"], norm_rel_ebd="layer_norm", position_biased_input=False,
        initializer_range=0.3,
    )  # fmt: skip
    model, token_ids = DebertaV2Model(config).eval(), torch.randint(1, 50, (2, length))
    mask = torch.arange(length) < torch.tensor([[length], [3]])
    expected = model(token_ids, mask.long()).last_hidden_state
    torch.testing.assert_close(
        DebertaEncoder(model)(token_ids, mask)[mask], expected[mask], atol=1e-4, rtol=1e-4
    )


def test_each_heading_starts_a_section():
    passages = split_text("# Basic\nThe limit is 5.\n# Team\nThe limit is 50.")
    assert [each.metadata["section"] for each in passages if "limit" in each.text] == ["Basic", "Team"]


def test_clause_number_is_not_a_passage():
    assert [each.text for each in split_text("1. Rent is due. 2. Pets stay out.")] == [
        "Rent is due.",
        "Pets stay out.",
    ]
