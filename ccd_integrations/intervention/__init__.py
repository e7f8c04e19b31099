"""Fits inference-time interventions."""

from ccd_integrations.intervention.fit import fit_intervention

__all__ = ["fit_intervention"]
