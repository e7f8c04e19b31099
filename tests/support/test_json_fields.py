import json

from hypothesis import given, settings
from hypothesis import strategies as st

from ccd_integrations.evidence.json_fields import split_json_fields
from ccd_integrations.text.documents import Document


def split_json(value):
    return list(split_json_fields(Document(json.dumps(value), "")))


def test_consecutive_fields_share_passage_labelled_with_their_record():
    passages = split_json(
        [
            {"name": "Kiln", "tags": [], "options": {"glazeIncluded": False, "max_heat": None}},
            {"name": "Wheel", "sizes": [20, 30]},
        ]
    )
    assert [(each.text, each.metadata) for each in passages] == [
        ("name: Kiln; tags: none.", {"name": "Kiln"}),
        ("options: glaze Included: no; max heat: unknown.", {"name": "Kiln"}),
        ("name: Wheel.", {"name": "Wheel"}),
        ("sizes: 20; 30.", {"name": "Wheel"}),
    ]
    assert passages[0].quotation == '"name": "Kiln", "tags": []'


@settings(max_examples=25)
@given(st.text(max_size=20))
def test_quotation_of_long_string_decodes_to_its_sentence(text):
    passages = split_json({"review": f'{text}\nThe "café" was 😀. ' * 8})
    assert len(passages) >= 8
    for passage in passages:
        assert " ".join(json.loads(f'"{passage.quotation}"').split()) == passage.text


def test_escaped_lone_surrogate_is_replaced():
    assert [each.text for each in split_json({"name": "a\ud800"})] == ["name: a?."]
