"""The prompt as the user sent it."""

from ccd_integrations.methods._record import Branches, Method

METHOD = Method(lambda prompts, settings: Branches([prompts.primary]))
