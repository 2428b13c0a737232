"""Caption files, splits, tokens, images and generated scenes."""
