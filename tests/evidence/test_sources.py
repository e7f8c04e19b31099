from ccd_integrations.evidence.sources import Sources
from ccd_integrations.model_loader.options import LoadOptions


def test_selected_context_contains_relevant_sentence():
    context = Sources(["Nothing happened today. " * 500 + "The kiln cracked."], LoadOptions()).select_context(
        "Is the kiln whole?", 200
    )
    assert context.endswith("The kiln cracked.") and len(context) <= 200
