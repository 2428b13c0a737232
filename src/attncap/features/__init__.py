"""Image features: their extractors and their store."""
