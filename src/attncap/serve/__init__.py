"""The local page of `attncap serve`."""
