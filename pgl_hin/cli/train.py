"""`pgl-hin train`"""

from argparse import Namespace

from pgl_hin.cli.scores import described
from pgl_hin.config import load_config
from pgl_hin.core.distributed import world
from pgl_hin.pipeline.training import carry_out


def run(arguments: Namespace) -> None:
    leads = world().leads
    folder = [f"save_dir={arguments.resume}"] if arguments.resume else []
    config = load_config(arguments.config, arguments.opt + folder)
    model, trained = carry_out(config, resume=arguments.resume is not None)
    if not leads:
        return
    if not trained:
        print(f"{config.save_dir} already holds the finished run.")
        return
    metrics = model.metrics_
    loss = f"; loss {metrics['loss']:.3f}" if "loss" in metrics else ""
    print(f"Trained {model.name} in {metrics['train_seconds']:.1f} s{loss}")
    print(*described(metrics), f"Saved to {config.save_dir}", sep="\n")
    if "verdict" in metrics:
        print(metrics["verdict"])
