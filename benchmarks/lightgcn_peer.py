"""Times training steps of PyG's LightGCN for graphsage.py, and prints the seconds of one step.

python lightgcn_peer.py EDGES.npz BATCH_SIZE STEPS
"""

import json
import sys
import time
import warnings

import numpy as np
import torch
from torch_geometric.nn import LightGCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor


def step_seconds(model, adjacency, pairs, items, batch_size, steps):
    """The loop of PyG's own example: BPR with one negative, and Adam. The first step warms up."""
    optimiser, times = torch.optim.Adam(model.parameters(), 0.001, fused=True), []
    for _ in range(steps + 1):
        started = time.perf_counter()
        positives = pairs[:, torch.randint(pairs.shape[1], (batch_size,))]
        negatives = torch.stack([positives[0], torch.randint(*items, (batch_size,))])
        labelled = torch.cat([positives, negatives], dim=1)
        optimiser.zero_grad()
        scores = model(adjacency, labelled).chunk(2)
        model.recommendation_loss(*scores, node_id=labelled.unique()).backward()
        optimiser.step()
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pairs = torch.from_numpy(np.load(sys.argv[1])["pairs"])
    count, batch_size, steps = int(pairs.max()) + 1, int(sys.argv[2]), int(sys.argv[3])
    edges, items = torch.cat([pairs, pairs.flip(0)], dim=1), (int(pairs[1].min()), count)
    normalised = to_torch_csr_tensor(*gcn_norm(edges, add_self_loops=False), size=count)
    forms = {
        "edge list": (LightGCN(count, 64, 3), edges),
        "CSR, normalised once": (LightGCN(count, 64, 3, normalize=False), normalised),
    }
    timed = {n: step_seconds(*form, pairs, items, batch_size, steps) for n, form in forms.items()}
    print(json.dumps(timed))
