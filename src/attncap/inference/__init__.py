"""From a model and features to captions."""
