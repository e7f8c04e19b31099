"""Each public module here defines one method as `METHOD`. Its file name gives the name for `method=`."""

from importlib import import_module

from ccd_integrations.methods._record import Branches, Capability, Method, Prompts
from ccd_integrations.settings import list_methods

__all__ = ["Branches", "Capability", "Method", "Prompts", "get_method"]


def get_method(name: str) -> Method:
    return import_module(f"{__name__}.{list_methods()[name]}").METHOD
