"""What all settings share."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Share = Annotated[float, Field(ge=0, lt=1)]
# Names become file names and wildcards.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]


class Settings(BaseModel):
    """Refuses unknown keys, and coerces the strings that `--config` and YAML's `5e-4` give."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _read_null(cls, values: Any) -> Any:
        # Snakemake hands a nested `--config` null over as text.
        if isinstance(values, dict):
            return {key: None if value == "null" else value for key, value in values.items()}
        return values
