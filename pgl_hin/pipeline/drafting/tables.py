"""Gives each column of a table its role, and returns the table's keys for the config."""

from dataclasses import dataclass

import numpy as np

from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.pipeline.drafting.columns import ASKERS, OFFERS, Profile
from pgl_hin.pipeline.drafting.files import PARTS, File
from pgl_hin.pipeline.drafting.node_types import NodeTypes

Keys = dict[str, object]
_MOST_RATING_STEPS = 11


@dataclass
class EdgeTable:
    file: File
    src: str
    dst: str
    keys: Keys
    """All but the types, the relation and the path."""
    events: Profile | None = None
    times: np.ndarray | None = None


def reading_keys(file: File, *columns: Profile) -> Keys:
    """The keys without which the reader would ask about these columns."""
    keys: Keys = {}
    if marks := sorted({mark for column in columns for mark in column.marks}):
        keys["missing"] = marks
    if separators := [column.list_sep for column in columns if column.list_sep]:
        keys["list_sep"] = separators[0]
    for column in columns:
        if column.marks:
            column.role += f"; {', '.join(column.marks)} counts as an empty cell"
        if column.list_sep and column.list_sep == separators[0]:
            column.role += f"; each cell is a list, split at {column.list_sep}"
        is_id = column.role.startswith("the ids") and column.numbers is not None
        if is_id and not column.has_fractions and "." in column.distinct[0].as_py():
            column.role += "; 7.0 is read as 7"
            keys["ids"] = "number"
    return keys | file.keys


def edge_table(file: File, types: NodeTypes, like: EdgeTable | None = None) -> EdgeTable:
    """`like` is another part of the same table, whose types this one has too."""
    first, second = _ends(file)
    if like:
        reason = f"as in {like.file.path.name}"
        src, dst = types.add(like.src, first, reason), types.add(like.dst, second, reason)
    else:
        src, dst = types.of_ends(file, first, second)
    keys: Keys = {"columns": [first.key, second.key]} | reading_keys(file, first, second)
    table = EdgeTable(file, src, dst, keys)
    for column in file.free:
        is_unnamed_rating = not column.words and column.position == 2 and _is_rating(column)
        if column.is_time and "time" not in keys:
            _take_times(table, column)
        elif column.is_outcome and "where" not in keys:
            yes = column.distinct.filter(column.numbers == 1)[0].as_py()
            keys["where"] = [column.key, yes]
            column.role = f"whether the edge came about: only rows with {yes} are read"
        elif column.is_event and table.events is None:
            table.events, keys["relation_column"] = column, column.key
            column.role = f"the relation of each row: {', '.join(column.distinct.to_pylist())}"
        elif (column.is_weight or is_unnamed_rating) and "weight" not in keys:
            if column.is_full and column.numbers is not None and column.numbers.min() > 0:
                keys["weight"], column.role = column.key, "the weight of each edge"
            else:
                column.role = "left out: a weight must be positive in every row"
        else:
            column.role = "left out: an edge has only two ends, a weight and a time"
    return table


def _is_rating(column: Profile) -> bool:
    few = column.numbers is not None and len(column.distinct) <= _MOST_RATING_STEPS
    return few or column.has_fractions


def _ends(file: File) -> tuple[Profile, Profile]:
    """A user and an item where the names show them, or else the first columns that could be ids."""
    possible = [
        column
        for column in file.free
        if column.is_named_as_id
        or not (column.is_time or column.is_weight or column.has_fractions or column.is_event)
    ]
    if len(possible) < 2:
        raise BadInputError(
            f"{file.path}: its rows repeat ids, but no two of its columns look like the ends of "
            "edges. Leave it out, or write its entry in the config yourself."
        )
    asker = next((column for column in possible if column.noun in ASKERS), None)
    offer = next((column for column in possible if column.noun in OFFERS), None)
    others = sorted(possible, key=lambda column: not column.is_named_as_id)
    chosen = list(dict.fromkeys(filter(None, [asker, offer, *others])))[:2]
    first, second = sorted(chosen, key=lambda column: (column is not asker, column.position))
    return first, second


def _take_times(table: EdgeTable, column: Profile) -> None:
    try:
        table.times = column.times(table.file.time_format)
    except InputError as error:
        problem = str(error).splitlines()[0].removeprefix(str(table.file.path)).lstrip(",: ")
        column.role = f"left out, though it looks like times: {problem}"
        return
    table.keys["time"], column.role = column.key, "the time of each edge"
    if table.file.time_format:
        table.keys["time_format"] = table.file.time_format


def references(file: File, node_type: str, types: NodeTypes) -> list[EdgeTable]:
    """The columns of a node table that hold other nodes' ids, such as an item's `seller_id`."""
    tables, key = [], file.key
    for column in file.free:
        repeats = len(column.distinct) < column.count
        if column.words[-1:] == ["id"] and column.noun and (repeats or column.noun in types.ids):
            dst = types.add(node_type, column) if column.noun == "parent" else types.of_end(column)
            column.role += f", each with an edge from its {node_type}"
            keys = {"columns": [key.key, column.key]} | reading_keys(file, column)
            tables.append(EdgeTable(file, node_type, dst, keys))
    return tables


def label_table(file: File) -> Keys | None:
    """The keys of the labels, if the table has any."""
    named = [column for column in file.free if column.is_named_as_label]
    label = max(named, key=lambda column: column.holds_labels, default=None)
    if label is None and file.is_named_as_labels:
        label = min(file.free, key=lambda column: len(column.distinct), default=None)
    if label is None:
        return None
    if label.has_fractions:
        label.role = "left out: labels are classes, and this holds fractions"
        return None
    label.role = "the labels to learn"
    return {"columns": [file.key.key, label.key]} | reading_keys(file, file.key, label)


def node_table(file: File) -> Keys | None:
    """The keys of the nodes' data, if the table has any."""
    keys: Keys = {"id": file.key.key}
    features, attributes, prose = [], {}, []
    for column in file.free:
        is_name = column.words[-1:] in (["name"], ["title"], ["名称"], ["标题"])
        is_repeated = 2 * len(column.distinct) <= column.count
        if column.is_time:
            column.role = "left out: no model reads a node's date"
        elif column.numbers is not None and not column.is_code and not column.is_named_as_id:
            features.append(column)
            column.role = "a numeric feature"
        elif column.has_stray_cells and not (is_name or column.is_code or column.is_named_as_id):
            features.append(column)
            column.role = "a numeric feature, once its few other cells are mended"
        elif is_name and "name" not in keys and not is_repeated:
            keys["name"], column.role = column.key, "the name"
            prose += [column] if column.is_prose else []
        elif column.is_prose:
            prose.append(column)
            column.role = "left out: a node has one text, and another column's is longer"
        elif column.is_list or is_repeated:
            attributes["_".join(column.words) or f"column{column.position}"] = column
            is_split = column.words == ["split"]
            column.role = "the split of the labels" if is_split else "a categorical attribute"
        else:
            column.role = "left out: nearly every row has a value of its own"
    if prose:
        longest = max(prose, key=lambda column: column.distinct.nbytes)
        keys["text"] = longest.key
        longest.role = "the name and the text" if longest.role == "the name" else "the text"
    if features:
        keys |= {"features": [column.key for column in features], "missing_features": "impute"}
    if attributes:
        named = {name: column.key for name, column in attributes.items()}
        is_plain = all(name == key for name, key in named.items())
        keys["attributes"] = list(named) if is_plain else named
    if len(keys) == 1:
        return None
    return keys | reading_keys(file, file.key, *features, *attributes.values())


def relation_name(file: File) -> str:
    """The file's name, less the words and digits that tell the parts of one table apart."""
    words = [word for word in file.words if word not in PARTS]
    return "_".join(words) or "link"
