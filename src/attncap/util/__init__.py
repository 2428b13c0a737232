"""Files, text, progress, seeds and hardware: nothing here knows of captions."""
