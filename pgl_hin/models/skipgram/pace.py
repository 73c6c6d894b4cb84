"""How large the steps and the starting values of a run are, where the user gives no `lr`.

A run that is short for its graph needs large steps and large starting values to get anywhere. Both
leave noise in the vectors, and steps the more so because a whole window pushes each negative at
once. On a sparse graph, ten walks per node are several times what is needed. Such a run therefore
spreads its learning over its extra steps, and starts from smaller values.
"""

from typing import TYPE_CHECKING

import numpy as np

from pgl_hin.base.checkpoints import Checkpoints, saved_run
from pgl_hin.core.distributed import world

if TYPE_CHECKING:
    from pgl_hin.models.skipgram.job import Job

FULL_RATE = 0.025
_USUAL_PAIRS_PER_TOKEN = 8


def needed_pace(job: "Job") -> float:
    """The share of the full rate, and of the full starting values, that this job needs."""
    needed, sampling = job.corpus.enough_tokens, job.sampling
    if needed is None or job.tree is not None:
        return 1
    tokens = float(job.visits @ sampling.keep if len(sampling.keep) else job.visits.sum())
    window = sampling.win_size + 1
    pairs = tokens * min(window, tokens / job.total - 1)
    # At this floor, a window's shared negatives are as noisy as those of the narrowest window.
    floor = (2 / window) ** 0.5
    return float(np.clip(needed * _USUAL_PAIRS_PER_TOKEN / max(pairs, 1), floor, 1))


def began_at_full_rate(checkpoints: Checkpoints | None) -> bool:
    """Whether the run to resume had the full rate as its `lr`, the default in format 1."""
    answer = np.zeros(1, np.int64)
    if checkpoints and checkpoints.resume and world().leads:
        answer[0] = saved_run(checkpoints).get("lr") == FULL_RATE
    world().broadcast(answer)
    return bool(answer[0])
