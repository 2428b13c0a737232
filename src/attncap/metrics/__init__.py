"""Caption metrics, official and in process, and their statistics."""
