"""The only code that resolves, loads, shares and frees models."""
