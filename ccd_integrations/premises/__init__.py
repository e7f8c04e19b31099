"""Finds the user's question, judges and rewrites its premise, and plans the branches to decode."""
