"""A made-up shop, and a real server for it on a free loopback port."""

import threading
import time
from contextlib import contextmanager

import numpy as np

import pgl_hin as hin
from pgl_hin.serving.http.server import address_of, listen, server_for

TOKEN = "a-token-for-these-tests"
MARKUP = '<b>mug</b><img src="x" onerror="window.ran=1"> &amp; co'
MARKUP_KIND = "<i>cups</i>"
CHINESE = "西湖龙井茶"
KINDS = ["tea", MARKUP_KIND, "tools", "书籍"]


def shop(seed=0):
    """User i mostly buys the items of kind i % 4. Item j is of kind j % 4, and costs j."""
    random = np.random.default_rng(seed)
    users = np.repeat(np.arange(60), 7)
    kinds = np.where(
        random.random(len(users)) < 0.1, random.integers(4, size=len(users)), users % 4
    )
    items = 4 * random.integers(20, size=len(users)) + kinds
    user_ids, item_ids = [f"u{n}" for n in range(60)], [f"i{n}" for n in range(80)]
    graph = hin.HeteroGraph.from_edges(
        {("user", "buy", "item"): (np.take(user_ids, users), np.take(item_ids, items))},
        nodes={"user": user_ids, "item": item_ids},
    )
    graph.set_names("item", item_ids, [CHINESE, MARKUP, *(f"thing {n}" for n in range(2, 80))])
    graph.set_attribute("item", item_ids, KINDS * 20, "kind")
    graph.set_column("item", item_ids, range(80), "price")
    graph.set_labels("user", user_ids, KINDS * 15)
    return graph


def vectors(seed=0):
    return hin.NetMF(embed_size=8, verbose=False).fit(shop(seed))


class NameReader(hin.NetMF):
    """A stand-in for a model that reads text: the text is the name of an item to start from."""

    name = "name_reader"
    reads_text = True

    def visitor_scores(self, relation, visitors):
        if not visitors.has_text:
            return super().visitor_scores(relation, visitors)
        names = self.graph_.names("item").tolist()
        rows = [names.index(text) if text in names else 0 for text in visitors.texts]
        return self.similarity_scores("item", "item").asked_by(self.embeddings_["item"][rows])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)


@contextmanager
def running(app):
    """Yield the address of a server that runs on a thread of this process."""
    server = server_for(app)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield address_of(listener)
        finally:
            server.should_exit = True
            thread.join()
