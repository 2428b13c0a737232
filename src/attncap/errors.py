"""The errors that a user can act on. Commands print them without a traceback."""


class AttncapError(Exception):
    """A failure whose message names its cause and, where there is one, the file."""


class InputError(AttncapError):
    """A file or argument that cannot be used."""


class ConfigError(AttncapError):
    """A setting that is unknown or impossible."""


class MissingDependencyError(AttncapError):
    """An optional program or library is absent. The message says how to get it."""


class TrainingError(AttncapError):
    """Training cannot go on."""
