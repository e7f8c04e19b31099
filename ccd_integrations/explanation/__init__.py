"""Shows the effect of a user's premise on each token of a reply."""

from ccd_integrations.explanation.measure import explain
from ccd_integrations.explanation.view import Explanation

__all__ = ["Explanation", "explain"]
