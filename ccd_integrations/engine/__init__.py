"""Token ids in, sampled tokens out: `local` runs a model in this process, and `remote` on a server."""
