"""What Paddle's launcher tells a process through its environment."""

import os

from pgl_hin.core.errors import BadInputError

_SELECTED_GPUS = "FLAGS_selected_gpus"


def rank_count() -> int:
    """How many ranks the job has. It is 1 for a process that no launcher started."""
    if "PADDLE_PSERVERS_IP_PORT_LIST" in os.environ:
        raise BadInputError(
            "This job was launched with parameter servers, which pgl_hin does not use. Leave out "
            "--server_num and --servers, and start the ranks with --nproc_per_node N."
        )
    return int(os.environ.get("PADDLE_TRAINERS_NUM", 1))


def local_rank_count() -> int:
    """How many ranks share this machine."""
    return int(os.environ.get("PADDLE_LOCAL_SIZE", 1))


def gpu_number(gpu_count: int) -> int:
    """Which of the visible GPUs is this rank's. Only a GPU build's launcher assigns them."""
    if selected := os.environ.get(_SELECTED_GPUS):
        return int(selected.split(",")[0])
    return int(os.environ.get("PADDLE_LOCAL_RANK", 0)) % max(gpu_count, 1)


def claim_gpu(gpu_count: int) -> None:
    """Tell fleet which GPU is this rank's, unless the launcher has."""
    os.environ.setdefault(_SELECTED_GPUS, str(gpu_number(gpu_count)))


def store_port() -> int:
    """The port of rank 0's key-value store. The variables are tried in Paddle's own order."""
    if os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT"):
        return int(os.environ["MASTER_PORT"])
    master = os.environ.get("PADDLE_MASTER") or os.environ["PADDLE_TRAINER_ENDPOINTS"].split(",")[0]
    return int(master.rpartition(":")[2])
