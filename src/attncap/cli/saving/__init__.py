"""Where `attncap caption` saves captions.

A store's `lacks(photo)` raises an `InputError` if the photo's caption could not be read back.
"""

from attncap.cli.saving.output_file import OutputFile
from attncap.cli.saving.sidecars import Sidecars

CaptionStore = OutputFile | Sidecars

__all__ = ["CaptionStore", "OutputFile", "Sidecars"]
