"""Trains PyG's HGT on a graph that labels.py wrote, and prints its time to the best epoch."""

import json
import sys
import time

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch.nn import functional
from torch_geometric.nn import HGTConv

WIDTH, HEADS, LAYERS, PATIENCE, MOST_EPOCHS = 64, 8, 2, 20, 200


class HGT(torch.nn.Module):
    """A type without features has a learnt vector for each node."""

    def __init__(self, features, edges, target, classes):
        super().__init__()
        self.features, self.edges, self.target = features, edges, target
        self.inputs = torch.nn.ModuleDict(
            {
                t: torch.nn.Linear(x.shape[1], WIDTH)
                if x.shape[1]
                else torch.nn.Embedding(len(x), WIDTH)
                for t, x in features.items()
            }
        )
        schema = list(features), list(edges)
        self.layers = torch.nn.ModuleList(
            HGTConv(WIDTH, WIDTH, schema, HEADS) for _ in range(LAYERS)
        )
        self.output = torch.nn.Linear(WIDTH, classes)

    def forward(self):
        states = {
            t: self.inputs[t](x).tanh() if x.shape[1] else 0.1 * self.inputs[t].weight
            for t, x in self.features.items()
        }
        for layer in self.layers:
            states = {t: functional.dropout(x, 0.2, self.training) for t, x in states.items()}
            states = layer(states, self.edges)
        return self.output(states[self.target])


def main(path, target):
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    labels, roles = arrays.pop("labels").float(), arrays.pop("roles")
    features = {name: x for name, x in arrays.items() if " " not in name}
    edges = {tuple(name.split()): x for name, x in arrays.items() if " " in name}
    multi_label = labels.sum(1).max() > 1
    loss_of = (
        functional.binary_cross_entropy_with_logits if multi_label else functional.cross_entropy
    )

    def macro_f1(logits, role):
        chosen = logits == logits.max(1, keepdim=True).values
        chosen |= multi_label & (logits > 0)
        return f1_score(labels[roles == role], chosen[roles == role], average="macro")

    torch.manual_seed(0)
    HGT(features, edges, target, labels.shape[1])().sum().backward()  # warms up
    started = time.perf_counter()
    model = HGT(features, edges, target, labels.shape[1])
    optimiser = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0.01)
    best = {"validation": -1}
    for epoch in range(1, MOST_EPOCHS + 1):
        optimiser.zero_grad()
        loss_of(model.train()()[roles == 1], labels[roles == 1]).backward()
        optimiser.step()
        with torch.no_grad():
            logits = model.eval()()
        if (score := macro_f1(logits, 2)) > best["validation"]:
            best = {"validation": score, "epoch": epoch, "seconds": time.perf_counter() - started}
            best["test"] = macro_f1(logits, 3)
        elif epoch - best["epoch"] >= PATIENCE:
            break
    print(json.dumps(best))


if __name__ == "__main__":
    main(*sys.argv[1:])
