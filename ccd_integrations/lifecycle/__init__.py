"""Threads, timeouts, cancellation, fork and interpreter exit. No other package starts a thread."""
