"""The typed configuration. Nothing here imports torch, so the Snakefile can use it."""
