"""The captioning models: one file for each family, behind the interface in `decoder`."""
