"""Sources, search and the NLI model, for both premise verdicts and support checks."""
