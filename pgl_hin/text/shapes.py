"""Describes BERT's relatives in the terms of PaddleNLP's `ErnieModel`, which runs them all."""

from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.storage import JsonObject
from pgl_hin.text.backbone import Backbone

FAMILIES = ("bert", "ernie", "roberta", "xlm-roberta", "camembert", "mpnet", "distilbert")
RELATIVE_BIAS = "relative_bias.weight"
MPNET_REACH = 128

# These are `ErnieConfig`'s defaults, which are also BERT's.
_DEFAULTS = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "task_type_vocab_size": 3,
    "use_task_id": False,
    "task_id": 0,
    "pad_token_id": 0,
}
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
}


def unsupported(name: str, what: str) -> InputError:
    return BadInputError(
        f"The backbone {name} has {what}, which pgl_hin cannot run. Choose another model, such "
        "as sentence-transformers/all-MiniLM-L6-v2."
    )


def family(config: JsonObject) -> str:
    """PaddleNLP's older configs name none."""
    return str(config.get("model_type", "ernie"))


def require_supported(config: JsonObject, name: str) -> None:
    """Refuse a config whose network is not the one that we compute."""
    if family(config) not in FAMILIES:
        raise BadInputError(
            f"{name} is a {family(config)} model. Give one of these: {', '.join(FAMILIES)}."
        )
    if (positions := config.get("position_embedding_type") or "absolute") != "absolute":
        raise unsupported(name, f"{positions} positions")
    if config.get("is_decoder"):
        raise unsupported(name, "a decoder's attention")
    if "AutoModel" in config.get("auto_map", {}):
        raise unsupported(name, "code of its own for its layers")


def first_position(config: JsonObject) -> int:
    """RoBERTa and MPNet count positions from just after the number of their padding token."""
    if family(config) in ("roberta", "xlm-roberta", "camembert"):
        return int(config.get("pad_token_id", 1)) + 1
    return 2 if family(config) == "mpnet" else 0


def ernie_config(config: JsonObject) -> JsonObject:
    """The keywords of `ErnieConfig` for a config of any of the families."""
    if family(config) == "distilbert":
        config = {_DISTILBERT_KEYS.get(key, key): value for key, value in config.items()}
    shape = {key: config.get(key, default) for key, default in _DEFAULTS.items()}
    shape["max_position_embeddings"] -= first_position(config)
    # ERNIESage marks the neighbours' texts with a second token type.
    shape["type_vocab_size"] = max(2, shape["type_vocab_size"])
    return shape


def weight_shapes(backbone: Backbone) -> dict[str, tuple[int, ...]]:
    """Every weight of a backbone, under `ErnieModel`'s name for it."""
    config = backbone.config
    width, wide = config["hidden_size"], config["intermediate_size"]
    tables = {
        "word": config["vocab_size"],
        "position": config["max_position_embeddings"],
        "token_type": config["type_vocab_size"],
    }
    if config["use_task_id"]:
        tables["task_type"] = config["task_type_vocab_size"]
    shapes: dict[str, tuple[int, ...]] = {
        f"embeddings.{kind}_embeddings.weight": (rows, width) for kind, rows in tables.items()
    }
    if backbone.relative_reach:
        shapes[RELATIVE_BIAS] = (2 * backbone.relative_reach + 1, config["num_attention_heads"])

    def add(name: str, *shape: int) -> None:
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, shape[-1:]

    add("embeddings.layer_norm", width)
    for number in range(config["num_hidden_layers"]):
        layer = f"encoder.layers.{number}"
        for part in ("q", "k", "v", "out"):
            add(f"{layer}.self_attn.{part}_proj", width, width)
        add(f"{layer}.linear1", width, wide)
        add(f"{layer}.linear2", wide, width)
        add(f"{layer}.norm1", width)
        add(f"{layer}.norm2", width)
    for number, module in enumerate(backbone.head):
        if module["kind"] == "dense":
            add(f"head.{number}.0", width, module["size"])
            width = module["size"]
    return shapes
