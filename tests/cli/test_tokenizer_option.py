"""A model that a server knows by an alias."""

from ccd_integrations.cli import ask, main


def test_tokenizer_option_becomes_a_setting(monkeypatch):
    received = {}
    monkeypatch.setattr(ask, "run_command", lambda options, settings: received.update(settings))
    assert main(["ask", "Hi", "--model", "support-bot", "--tokenizer", "org/model"]) == 0
    assert (received["model"], received["tokenizer"]) == ("support-bot", "org/model")
