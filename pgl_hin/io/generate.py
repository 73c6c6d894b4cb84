"""A generated academic network with planted topics, for demos, tests and benchmarks."""

import numpy as np

from pgl_hin.graph import HeteroGraph

TOPICS = ("databases", "data-mining", "machine-learning", "retrieval")
_STRAY_AUTHOR = 0.12
_STRAY_VENUE = 0.2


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
