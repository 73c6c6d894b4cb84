"""A shop's files, in which all that belongs only to the nodes to erase begins with SECRET."""

from pathlib import Path

import numpy as np

SECRET = "zqxjk"
ERASED = ["user:zqxjkann", "user:zqxjkbob", "item:zqxjkmug"]
PRICE = 1234.567
USERS, ITEMS, GROUPS = 48, 24, 3
WORDS = [" ".join([colour] * 4) for colour in ("red", "blue", "green")]


def write_shop(folder):
    """Write the tables, and return the `graph:` section that reads them."""
    random = np.random.default_rng(0)
    buys = [
        (f"u{user}", f"i{item}")
        for user in range(USERS)
        for item in random.choice(np.arange(user % GROUPS, ITEMS, GROUPS), 4, replace=False)
    ]
    buys += [(f"u{user}", f"i{(user + 1) % ITEMS}") for user in range(0, USERS, 4)]
    buys += [(user, item) for user in ("zqxjkann", "zqxjkbob") for item in ("i0", "i3", "zqxjkmug")]
    buys += [("u0", "zqxjkmug")]
    # The rows to erase come first, so that all other rows move.
    tables = {
        "buys.csv": ["shopper,thing,day"]
        + [f"{user},{item},{day}" for day, (user, item) in enumerate(reversed(buys))],
        "tags.csv": ["user,tag", "zqxjkann,zqxjktag", "zqxjkbob,t0"]
        + [f"u{user},t{user % GROUPS}" for user in range(USERS)],
        "users.csv": [
            "id,name,bio,town,age",
            f"zqxjkann,Zqxjkanna,red zqxjkword zqxjkown,zqxjktown,{PRICE}",
            "zqxjkbob,Zqxjkbobby,red zqxjkword,zqxjktown,30",
        ]
        + [f"u{n},User {n},{WORDS[n % GROUPS]},town{n % GROUPS},{20 + n}" for n in range(USERS)],
        "items.csv": [
            "id,title,brand,shelf,price",
            f"zqxjkmug,zqxjktitle red,zqxjkbrand,zqxjkshelf,{PRICE}",
        ]
        + [f"i{n},{WORDS[n % GROUPS]},brand{n % GROUPS},top,{n}" for n in range(ITEMS)],
        "kinds.csv": ["id,label", "zqxjkann,kind0"]
        + [f"u{n},kind{n % GROUPS}" for n in range(USERS - 6)],
    }
    for name, lines in tables.items():
        Path(folder, name).write_text("\n".join(lines) + "\n")
    path = {name[:-4]: str(Path(folder, name)) for name in tables}
    buying = {"relation": "buy", "columns": ["shopper", "thing"], "time": "day"}
    people = {"name": "name", "text": "bio", "attributes": ["town"], "features": ["age"]}
    return {
        "edges": [
            {"src": "user", "dst": "item", "path": path["buys"], **buying},
            {"src": "user", "dst": "tag", "path": path["tags"]},
        ],
        "nodes": {
            "user": {"path": path["users"], "missing_features": "impute", **people},
            "item": {
                "path": path["items"],
                "text": "title",
                "attributes": ["brand"],
                "columns": ["shelf", "price"],
            },
        },
        "labels": {"user": path["kinds"]},
    }


def files_holding(folder, needles):
    """The names and the files under a folder in which any of some byte strings occurs."""
    return sorted(
        str(path.relative_to(folder))
        for path in Path(folder).rglob("*")
        for content in [path.name.encode() + (path.read_bytes() if path.is_file() else b"")]
        if any(needle in content for needle in needles)
    )


def secret_bytes():
    """How every secret begins, as text files and NumPy would store it."""
    words = (SECRET, SECRET.title())
    return [word.encode(form) for word in words for form in ("utf-8", "utf-32-le")]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
