"""Drafts an answer, checks it, and answers again."""
