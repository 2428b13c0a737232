"""Whether a variant uses what it adds: "it does not help" is not "it is switched off"."""

from dataclasses import dataclass
from statistics import fmean

from attncap.report.study import Contrast, Study
from attncap.report.table import MISSING, Cell, Row, Table, points, to_csv
from attncap.report.variant import Variant

# Unused: a slot below this fraction of uniform attention; a term below this of what it is added to.
MIN_OF_EVEN_SHARE = 0.1
MIN_TERM = 0.01
COLUMNS = ["variant", "mechanism", "size", "lowest", "highest", "even_share", "seeds", "seeds_used"]


@dataclass(frozen=True)
class Mechanism:
    name: str
    sizes: list[float]  # by seed
    even_share: float | None  # of the attention, if it is a slot

    @property
    def seeds_used(self) -> int:
        threshold = MIN_OF_EVEN_SHARE * self.even_share if self.even_share else MIN_TERM
        return sum(size >= threshold for size in self.sizes)

    @property
    def use(self) -> str:
        if not (unused := len(self.sizes) - self.seeds_used):
            return "used"
        return f"unused in {unused} of {len(self.sizes)} seeds" if self.seeds_used else "unused"


def mechanisms_of(variant: Variant) -> list[Mechanism]:
    """The mechanisms that every seed recorded."""
    runs = [run.training.get("mechanisms", {}) for run in variant.runs]
    return [
        Mechanism(name, [run[name]["size"] for run in runs], first.get("even_share"))
        for name, first in runs[0].items()
        if all(name in run for run in runs)
    ]


def unused_in(contrast: Contrast, study: Study) -> str:
    """Such as "saliency unused", for what only one side of a comparison has."""
    one, other = (
        {mechanism.name: mechanism for mechanism in mechanisms_of(study.variants[name])}
        for name in (contrast.pair.variant, contrast.pair.against)
    )
    tested = [(one | other)[name] for name in sorted(one.keys() ^ other.keys())]
    return ", ".join(f"{each.name} {each.use}" for each in tested if each.use != "used")


def _measured(study: Study) -> list[tuple[str, Mechanism]]:
    return [(v.name, mechanism) for v in study.variants.values() for mechanism in mechanisms_of(v)]


def mechanisms_csv(study: Study) -> str:
    rows: list[Row] = [
        {
            "variant": variant,
            "mechanism": mechanism.name,
            "size": fmean(mechanism.sizes),
            "lowest": min(mechanism.sizes),
            "highest": max(mechanism.sizes),
            "even_share": mechanism.even_share,
            "seeds": len(mechanism.sizes),
            "seeds_used": mechanism.seeds_used,
        }
        for variant, mechanism in _measured(study)
    ]
    return to_csv(COLUMNS, rows)


def mechanism_tables(study: Study) -> list[Table]:
    """One table, or none if no variant recorded a mechanism."""

    def percent(share: float | None) -> Cell:
        return Cell(MISSING) if share is None else Cell(points(share, places=2), share)

    rows = [
        [
            Cell(study.settings.shown(variant)),
            Cell(mechanism.name),
            percent(fmean(mechanism.sizes)),
            percent(mechanism.even_share),
            Cell(mechanism.use),
        ]
        for variant, mechanism in _measured(study)
    ]
    note = (
        "Means over the references' words. A slot's size is its share of the attention, and it is "
        f"unused below {MIN_OF_EVEN_SHARE:.0%} of an even share. A term's size is its norm over "
        f"that of the attended values, and it is unused below {MIN_TERM:.0%}."
    )
    header = ["Variant", "Mechanism", "Size", "Even share", "Use"]
    return [Table("Is each mechanism used? (%)", header, rows, [note])] if rows else []
