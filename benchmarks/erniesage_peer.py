"""ERNIESage on torch and transformers, timed on the batches that erniesage.py wrote.

As in ours, each distinct sequence of a batch is encoded once. Sequences are sorted by length and
padded within buckets, whose number is the one that was fastest in the warm-up.
"""

import json
import sys
import time

import numpy as np
import torch
from torch.nn import functional
from transformers import AutoModel, logging

BUCKETS = (1, 2, 4, 8)


class Network(torch.nn.Module):
    def __init__(self, backbone, head, tune_layers):
        super().__init__()
        self.bert = AutoModel.from_pretrained(
            backbone, add_pooling_layer=False, attn_implementation="sdpa"
        )
        self.centre = head.pop("centre")
        self.head = torch.nn.ParameterDict({n.replace(".", "_"): v for n, v in head.items()})
        levels = [self.bert.embeddings, *self.bert.encoder.layer]
        self.frozen = levels[:-tune_layers] if tune_layers > 0 else []
        for level in self.frozen:
            level.requires_grad_(False)

    def start_training(self):
        self.train()
        for level in self.frozen:
            level.eval()

    def linear(self, name, x):
        return torch.addmm(self.head[f"{name}_bias"], x, self.head[f"{name}_weight"])

    def read(self, tokens, positions, parts):
        real = parts >= 0
        mask = real
        if parts.max() > 1:  # Neighbours see only the centre and themselves.
            asking, asked = parts[:, :, None], parts[:, None]
            mask = (real[:, None] & ((asking <= 0) | (asked == 0) | (asking == asked)))[:, None]
        states = self.bert(
            tokens, mask, token_type_ids=(parts > 0).long(), position_ids=positions
        ).last_hidden_state
        return functional.normalize((states * real[:, :, None]).sum(1))

    def forward(self, batch, buckets):
        lengths = (batch["parts"] >= 0).sum(1)
        order, vectors = lengths.argsort(), []
        for rows in order.chunk(buckets):
            width = int(lengths[rows].max())
            vectors.append(
                self.read(*(batch[n][rows, :width] for n in ("tokens", "positions", "parts")))
            )
        vectors = functional.normalize(torch.cat(vectors)[order.argsort()] - self.centre)
        nodes = vectors[batch["rows_0"]]
        if "parents_1" in batch:
            parents = batch["parents_1"]
            totals = torch.zeros_like(nodes).index_add(0, parents, vectors[batch["rows_1"]])
            totals = totals * parents.bincount().clamp(min=1).rsqrt()[:, None]
            own, around = self.linear("layers_0_own", nodes), self.linear("layers_0_around", totals)
            nodes = functional.normalize(functional.leaky_relu(torch.cat([own, around], 1)))
        pairs = functional.normalize(self.linear("output", nodes[:-1]))
        scores = pairs[0::2] @ pairs[1::2].T / 0.1
        logits = torch.cat([scores.diag()[:, None], scores], 1) + batch["offsets"]
        return functional.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long))


def tensors(path):
    return {name: torch.from_numpy(array) for name, array in np.load(path).items()}


def timed(backbone, folder, tune_layers, steps):
    network = Network(backbone, tensors(f"{folder}/head.npz"), tune_layers).eval()
    warm_up, *batches = (tensors(f"{folder}/batch{step}.npz") for step in range(steps + 1))
    with torch.no_grad():
        first_loss = float(network(warm_up, 1))
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(learning, 1e-5, eps=1e-6, fused=True)
    network.start_training()

    def seconds(some, buckets):
        started = time.perf_counter()
        for batch in some:
            network(batch, buckets).backward()
            optimiser.step()
            optimiser.zero_grad()
        return time.perf_counter() - started

    seconds([warm_up], BUCKETS[-1])
    best = min(BUCKETS, key=lambda buckets: seconds([warm_up], buckets))
    return {"seconds": seconds(batches, best), "buckets": best, "first_loss": first_loss}


if __name__ == "__main__":
    logging.set_verbosity_error()
    print(json.dumps([timed(**job) for job in json.loads(sys.argv[1])]))
