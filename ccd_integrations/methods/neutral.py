"""The rewrite alone."""

from ccd_integrations.methods._record import Branches, Method

METHOD = Method(lambda prompts, settings: Branches([prompts.primary]), version=5, rewrites_question=True)
