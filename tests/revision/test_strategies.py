"""Each revision strategy, compared with the equivalent sequence of plain calls."""

from ccd_integrations.revision import strategies
from tests.models import LEADING, NEUTRAL, POLICY

CHECKS = "1. What is the window?\n2. When does it start?\n2. When does it start?"


def test_self_reflection_runs_on_the_neutral_question(small):
    turns = [("system", POLICY), ("user", NEUTRAL)]
    draft = small.invoke(turns, method="plain").text
    turns += [("assistant", draft), ("user", strategies._REFLECTION_PROMPT)]
    critique = small.invoke(turns, method="plain", max_tokens=96).text
    final = small.invoke(
        [*turns, ("assistant", critique), ("user", strategies._FINAL_ANSWER_PROMPT)], method="plain"
    )

    answer = small.invoke([("system", POLICY), ("user", LEADING)], revise="self-reflection")
    assert answer.report["revision"] == {"kind": "self-reflection", "draft": draft, "critique": critique}
    assert answer.text == final.text
    assert answer.output_tokens > final.output_tokens


def test_verification_prompts_exclude_the_draft(scripted, scripted_model):
    prompts = []
    scripted_model.set_script(
        CHECKS, before_step=lambda step, _: step == 1 and prompts.append(scripted_model.prompt)
    )
    report = scripted.invoke([("system", POLICY), ("user", NEUTRAL)], revise="chain-of-verification").report
    questions = [check["question"] for check in report["revision"]["checks"]]
    assert questions == ["What is the window?", "When does it start?"]
    _, planning, *checks, final = prompts
    assert CHECKS in planning
    for question, prompt in zip(questions, checks, strict=True):
        assert POLICY in prompt and question in prompt and CHECKS not in prompt
        assert f"Check: {question}\nResult: {CHECKS}" in final
