"""The questions put to every stored run folder, through the documented names alone."""

import numpy as np

import pgl_hin as hin

USERS, TEXTS = ["u0", "u1", "u7"], ["red mug", "blue sofa 25"]


def answers_of(model):
    """{question: array of numbers or of text}"""
    answers = {}
    for result in ("embeddings_", "probabilities_", "rankings_", "roles_"):
        for node_type, array in getattr(model, result, {}).items():
            answers[f"{result} {node_type}"] = array
    if hasattr(model, "labels_"):
        answers["labels"] = np.array([str(label) for label in model.labels_["user"]])
    else:
        answers["similar"] = model.most_similar(USERS, k=3, node_type="user")[1]
        recommender = hin.Recommender(model, relation=("user", "buy", "item"))
        answers["recommended"] = recommender.recommend(USERS, k=3)[1]
    if model.name.startswith("erniesage"):
        answers["texts"] = model.embed_text(TEXTS, [{"item": ["i1"]}, {}])
    if model.name.startswith(("erniesage", "unimp")):
        graph = model.graph_.copy()
        graph.add_nodes("user", ["newcomer"])
        updated = model.applied_to(graph)
        results = getattr(updated, "probabilities_", None) or updated.embeddings_
        answers["updated"] = results["user"]
    return answers
