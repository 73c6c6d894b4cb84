"""Generated networks with planted topics, for demos, tests and benchmarks."""

import numpy as np

from pgl_hin.graph import HeteroGraph

TOPICS = ("databases", "data-mining", "machine-learning", "retrieval")
_STRAY_AUTHOR = 0.12
_STRAY_VENUE = 0.2
_GOODS = [
    pair.split("/")
    for pair in """sofa/couch mug/cup rug/carpet lamp/light jacket/coat bicycle/bike
    trousers/pants backpack/bag cushion/pillow sneakers/shoes phone/mobile desk/table""".split()
]
_COLOURS = ("red", "green", "blue", "black", "white")
_SIZES = ("small", "medium", "large")
_OPENINGS = ("buy", "cheap", "best", "new", "where to find a", "looking for a")


def academic_network(
    authors: int = 800, papers: int = 2400, venues: int = 20, seed: int = 0
) -> HeteroGraph:
    """Papers mostly take their venue and authors from their own topic; a few authors write much.

    Node `i` of each type has topic `i % 4`, which is the label of authors and venues.
    """
    random, topics = np.random.default_rng(seed), len(TOPICS)

    def pick(paper: np.ndarray, count: int, stray: float) -> np.ndarray:
        other = random.random(len(paper)) < stray
        topic = np.where(other, random.integers(topics, size=len(paper)), paper % topics)
        rank = (random.random(len(paper)) ** 2 * (count // topics)).astype(np.int64)
        return np.asarray(rank * topics + topic)

    all_papers, all_authors = np.arange(papers), np.arange(authors)
    written = np.repeat(all_papers, random.integers(1, 4, papers))
    writers = pick(written, authors, _STRAY_AUTHOR)
    idle = np.setdiff1d(all_authors, writers)
    graph = HeteroGraph.from_edges(
        {
            ("paper", "author"): (
                np.concatenate([written, pick(idle, papers, _STRAY_AUTHOR)]),
                np.concatenate([writers, idle]),
            ),
            ("paper", "conf"): (all_papers, pick(all_papers, venues, _STRAY_VENUE)),
        },
        nodes={"author": all_authors, "paper": all_papers, "conf": np.arange(venues)},
    )
    for node_type, count in (("author", authors), ("conf", venues)):
        ids = np.arange(count)
        graph.set_labels(node_type, ids, np.array(TOPICS)[ids % topics])
    graph.set_names(
        "conf", range(venues), [f"{TOPICS[i % topics]}-{i // topics}" for i in range(venues)]
    )
    return graph


def shop(queries: int = 600, seed: int = 0) -> HeteroGraph:
    """Queries and items with text. A query clicks on items of its kind, mostly of its colour.

    Queries often use another word for the kind than items do, so the words alone are not enough.
    """
    random = np.random.default_rng(seed)
    titles = [
        f"{colour} {words[0]} {size}" for words in _GOODS for colour in _COLOURS for size in _SIZES
    ]
    kinds, colours = (
        random.integers(len(_GOODS), size=queries),
        random.integers(len(_COLOURS), size=queries),
    )
    texts = [
        f"{random.choice(_OPENINGS)} {_COLOURS[colour]} {random.choice(_GOODS[kind])}"
        for kind, colour in zip(kinds, colours, strict=True)
    ]
    clicking = np.repeat(np.arange(queries), 2)
    stray = random.random(len(clicking)) < 0.1
    shade = np.where(stray, random.integers(len(_COLOURS), size=len(clicking)), colours[clicking])
    clicked = (kinds[clicking] * len(_COLOURS) + shade) * len(_SIZES)
    clicked += random.integers(len(_SIZES), size=len(clicking))
    nodes = {"query": range(queries), "item": range(len(titles))}
    graph = HeteroGraph.from_edges({("query", "click", "item"): (clicking, clicked)}, nodes=nodes)
    for node_type, strings in (("query", texts), ("item", titles)):
        graph.set_text(node_type, nodes[node_type], strings)
        graph.set_names(node_type, nodes[node_type], strings)
    return graph
