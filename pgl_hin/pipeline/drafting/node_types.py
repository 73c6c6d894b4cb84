"""Names the node types, and finds the columns of different tables that hold the same one."""

import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.graph.ids import TEXT
from pgl_hin.io.table import floats
from pgl_hin.pipeline.drafting.columns import ASKERS, OFFERS, PEERS, Profile
from pgl_hin.pipeline.drafting.files import File

_MOSTLY, _OFTEN = 0.5, 0.3
_BEHAVIOURS = {"click", "view", "buy", "purchase", "rating", "log", "event", "interaction", "like"}


class NodeTypes:
    """The types so far, each with the ids that were seen."""

    def __init__(self) -> None:
        self.ids: dict[str, pa.Array] = {}

    def add(self, node_type: str, column: Profile, reason: str = "") -> str:
        known = self.ids.get(node_type, pa.array([], TEXT))
        self.ids[node_type] = pc.unique(pa.concat_arrays([known, column.distinct]))
        column.role = f"the ids of {node_type} nodes" + (f" ({reason})" if reason else "")
        return node_type

    def of_ends(self, file: File, first: Profile, second: Profile) -> tuple[str, str]:
        """The types at the two ends of an edge table."""
        if reason := _why_one_type(file, first, second):
            own = (c.noun for c in (first, second) if c.noun and c.noun not in PEERS)
            name = next(own, None) or self._alike(first) or "node"
            return self.add(name, first, reason), self.add(name, second, reason)
        if first.noun and second.noun:
            return self.of_end(first), self.of_end(second)
        if _names_two_types(file) and not (first.noun or second.noun):
            src, dst = file.nouns
            reason = "after the file's name"
            return self.add(src, first, reason), self.add(dst, second, reason)
        return self._of_any_end(file, first, "user"), self._of_any_end(file, second, "item")

    def _of_any_end(self, file: File, column: Profile, usual: str) -> str:
        """An unnamed column is of a known type whose ids it shares, or else of a new one."""
        if column.noun:
            return self.of_end(column)
        family = ASKERS if usual == "user" else OFFERS
        for node_type in sorted(self.ids, key=lambda node_type: node_type not in family):
            is_in_range = column.numbers is None or _same_range(
                column.distinct, self.ids[node_type]
            )
            is_possible = node_type in family or node_type not in ASKERS | OFFERS
            if is_possible and is_in_range and self._overlap(column, node_type)[0] >= _MOSTLY:
                return self.add(node_type, column, "a guess: most of its ids occur there")
        names = [usual, *file.nouns, f"{usual}{len(self.ids)}"]
        name = next(name for name in names if name not in self.ids)
        return self.add(name, column, "a guess, since the column has no telling name")

    def of_end(self, column: Profile) -> str:
        """The type of a named column. Small numbers recur in any type, so they prove nothing."""
        if column.noun not in self.ids:
            if column.numbers is None and (alike := self._alike(column)):
                return self.add(alike, column, "most of its ids occur there")
            if synonym := self._synonym(column.noun, column):
                return self.add(synonym, column, "a like name, and most of its ids occur there")
        return self.add(column.noun, column)

    def of_key(self, file: File) -> str | None:
        """The known type that a table of nodes or labels describes, if there is one."""
        key = file.key
        if key.noun in self.ids:
            return self.add(key.noun, key)
        for noun in filter(None, [key.noun, *reversed(file.nouns)]):
            if noun in self.ids and key.share_in(self.ids[noun]):
                return self.add(noun, key, "after the file's name")
            if synonym := self._synonym(noun, key):
                return self.add(synonym, key, "a like name, and many of its ids occur there")
        if alike := self._alike(key):
            return self.add(alike, key, "a guess: its ids are most like theirs")
        return None

    def _overlap(self, column: Profile, node_type: str) -> tuple[float, float]:
        """The shared ids, as a share of the smaller set of ids and of both together."""
        own, theirs = len(column.distinct), len(self.ids[node_type])
        shared = column.share_in(self.ids[node_type]) * own
        return shared / min(own, theirs), shared / (own + theirs - shared)

    def _alike(self, column: Profile) -> str | None:
        likely = [t for t in self.ids if self._overlap(column, t)[0] >= _MOSTLY]
        return max(likely, key=lambda node_type: self._overlap(column, node_type)[1], default=None)

    def _synonym(self, noun: str, column: Profile) -> str | None:
        family = next((words for words in (ASKERS, OFFERS) if noun in words), set())
        likely = (t for t in self.ids if t in family and self._overlap(column, t)[0] >= _MOSTLY)
        return next(likely, None)


def _why_one_type(file: File, first: Profile, second: Profile) -> str:
    """Why both ends seem to be of one type, or "" if they do not."""
    nouns = {first.noun, second.noun} - {""}
    if nouns & PEERS or (first.noun and first.noun == second.noun):
        return "both ends are named as one type"
    shared = max(first.share_in(second.distinct), second.share_in(first.distinct))
    if first.numbers is None or second.numbers is None:
        return "both columns have the same ids" if shared >= _OFTEN else ""
    if nouns or len(file.columns) > 3 or _names_two_types(file):
        return ""
    is_alike = shared >= _OFTEN and _same_range(first.distinct, second.distinct)
    return "a guess: both columns have the same range of ids" if is_alike else ""


def _names_two_types(file: File) -> bool:
    """As `paper_author.tsv` does, and `user_clicks.tsv` does not."""
    return len(file.nouns) == 2 and not _BEHAVIOURS & {*file.nouns}


def _same_range(*ids: pa.Array) -> bool:
    numbers = [floats(pa.chunked_array([each])) for each in ids]
    highest = [float(each.max()) for each in numbers if each is not None]
    return len(highest) == len(ids) and min(highest) >= 0.9 * max(highest)
