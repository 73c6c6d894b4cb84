"""The outcome of a contest, as plain values and as text."""

from typing import TypeAlias

from pgl_hin.core.text_table import aligned
from pgl_hin.models.auto.contest import Contest, Entry

Row: TypeAlias = dict[str, str | float | bool | None]
_HALF_THE_NOISE = 0.5


def rows_of(contest: Contest, winner: Entry) -> list[Row]:
    """One row for each baseline, model and blend, with the best score first."""
    entries = [*contest.models.values(), *contest.blends, *contest.baselines]
    titles = list(winner.marks.figures) if winner.marks else []
    rows: list[Row] = []
    for entry in sorted(entries, key=lambda entry: -entry.score):
        row: Row = {"name": entry.name, "kind": entry.kind, "chosen": entry is winner}
        row |= dict.fromkeys(["score", "noise", *titles])
        if entry.marks and winner.marks:
            row |= {"score": entry.score, "noise": entry.marks.noise(winner.marks)}
            row |= entry.marks.figures
        row |= {"seconds": round(entry.seconds, 3), "note": entry.note}
        rows.append(row)
    return rows


def as_text(rows: list[Row]) -> str:
    titles = [title for title in rows[0] if title != "chosen"]
    lines = []
    for row in rows:
        cells = row | {"seconds": f"{row['seconds']:.1f}"}
        if row["chosen"]:
            cells |= {"noise": None, "note": f"chosen; {row['note']}" if row["note"] else "chosen"}
        lines.append([cells.get(title) for title in titles])
    return aligned(titles, lines)


def verdict(contest: Contest, winner: Entry) -> str:
    """What was chosen and why, or that the choice is worth no more than a baseline."""
    if winner.marks is None:
        return f"Chose {winner.name} without a comparison: there is {winner.note}."
    rivals = [*contest.models.values(), *contest.blends]
    baseline = max(contest.baselines, key=lambda entry: entry.score)
    against = f"{baseline.name} ({baseline.score:.4f})"
    if not winner.beats(baseline, _HALF_THE_NOISE) and not any(e.beats(baseline) for e in rivals):
        return f"Nothing beats the baseline {against}. Chose {winner.name} ({winner.score:.4f})."
    best = max(rivals, key=lambda entry: entry.score)
    text = f"Chose {winner.name} ({winner.score:.4f}); the best baseline is {against}."
    if not winner.beats(baseline):
        return f"{text} The validation is too small to be sure that they differ."
    if best.score > winner.score and not best.beats(winner):
        text += f" The lead of {best.name} is within the noise."
    return text
