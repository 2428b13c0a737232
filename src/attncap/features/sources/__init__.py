"""The built-in feature sources, a file each."""
