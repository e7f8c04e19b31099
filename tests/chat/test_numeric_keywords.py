"""Numbers in a schema that llguidance cannot compile."""

import math

import pytest
from pydantic import Field, create_model

from ccd_integrations import CCDChatModel
from ccd_integrations.chat.schemas import convert_for_grammar


@pytest.mark.parametrize(
    "field",
    [
        (float, math.inf),
        (int, Field(ge=-(2**63), le=2**63 - 1)),
        (float, Field(gt=1e-9, lt=1e30)),
        (float, Field(multiple_of=2**-40)),
    ],
)
def test_extreme_number_does_not_reject_the_schema(scripted_model, field):
    llm = CCDChatModel(**scripted_model.set_script('{"default": 5}').settings)
    assert llm.with_structured_output(create_model("Reading", default=field)).invoke("Hi").default == 5


def test_other_bound_is_still_enforced():
    schema = {"type": "number", "minimum": 0, "maximum": 1e30}
    assert convert_for_grammar(schema) == {"type": "number", "minimum": 0}
