"""Times PyG's layer in the model of its UniMP example, on the arrays that unimp.py wrote."""

import json
import resource
import sys
import time

import numpy as np
import torch
from torch.nn import functional
from torch_geometric.nn import MaskLabel, TransformerConv

EPOCHS = 8


def main(path):
    x, y, edges, train = (torch.from_numpy(array) for array in np.load(path).values())
    hidden = [TransformerConv(128, 64, 2, beta=True) for _ in range(2)]
    last = TransformerConv(128, 4, 2, concat=False, beta=True)
    norms, labels = [torch.nn.LayerNorm(128) for _ in range(2)], MaskLabel(4, 128)
    modules = torch.nn.ModuleList([*hidden, last, *norms, labels])
    optimiser = torch.optim.Adam(modules.parameters(), 0.005)
    # As in our model, each layer passes messages only to the nodes that the next one reads.
    blocks, needed = [], train
    for _ in range(3):
        blocks.insert(0, edges[:, needed[edges[1]]])
        needed = needed.index_fill(0, blocks[0][0], True)
    times = []
    for _ in range(EPOCHS):
        started = time.perf_counter()
        visible = MaskLabel.ratio_mask(train, 0.625)
        states = labels(x, y, visible)
        for layer, norm, block in zip([*hidden, last], [*norms, None], blocks, strict=True):
            states = layer(functional.dropout(states, 0.3), block)
            states = norm(states).relu() if norm else states
        optimiser.zero_grad()
        functional.cross_entropy(states[train ^ visible], y[train ^ visible]).backward()
        optimiser.step()
        times.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(json.dumps({"step": np.median(times), "peak": peak}))


if __name__ == "__main__":
    main(sys.argv[1])
