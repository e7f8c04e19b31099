"""LangChain's standard suites. The cases that check reply content run on the 1.7B model."""

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from ccd_integrations import CCDChatModel
from tests.models import SMALL


class Capabilities:
    chat_model_class = CCDChatModel
    supports_json_mode = True
    supports_anthropic_inputs = True
    model_override_value = SMALL


class TestUnit(Capabilities, ChatModelUnitTests):
    chat_model_params = {"model": SMALL}


@pytest.mark.slow
@pytest.mark.usefixtures("default_model")
class TestIntegration(Capabilities, ChatModelIntegrationTests):
    chat_model_params = {"timeout": 600}
