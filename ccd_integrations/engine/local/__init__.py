"""Runs a model in this process."""
