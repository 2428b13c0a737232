"""Attention-based image captioning."""
