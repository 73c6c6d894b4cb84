"""The requests and answers of the API, and the limits on their size."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from typing_extensions import Self

from pgl_hin.serving.filters import Filters

MOST_ANSWERS = 1000
MOST_IDS = 10_000
LONGEST_HISTORY = 1000
MOST_KEYS = 20
MOST_VALUES = 200
LONGEST_NAME = 2000
LONGEST_TEXT = 10_000

T = TypeVar("T")

Name = Annotated[str, Field(max_length=LONGEST_NAME)]
Id = Name | int
Ids = Annotated[list[Id], Field(max_length=MOST_IDS)]
Events = Annotated[list[T], Field(max_length=LONGEST_HISTORY)]
ByName = Annotated[dict[Name, T], Field(max_length=MOST_KEYS)]
Count = Annotated[int, Field(ge=1, le=MOST_ANSWERS)]
Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
Value = Name | bool | int | float
Values = Value | Annotated[list[Value], Field(max_length=MOST_VALUES)]
Condition = Values | dict[Literal["any", "all", "not", "min", "max"], Values]

_UNION_BRANCHES = ("str", "int", "float", "bool", "constrained-str")


def problem_in(error: ValidationError) -> str:
    """What is wrong with a body, in one line.

    Where a field may take several forms, pydantic objects on behalf of each. The form that got
    furthest is the one that was meant.
    """
    problems = []
    for each in error.errors(include_input=False, include_url=False):
        path = [str(part)[:60] for part in each["loc"]]
        path = [part for part in path if "[" not in part and part not in _UNION_BRANCHES]
        progress = len(path), not each["type"].endswith("_type")
        problems.append((progress, ".".join(path) or "body", each["msg"]))
    furthest, place, _ = max(problems, key=lambda problem: problem[0])
    messages = [
        message for progress, at, message in problems if (progress, at) == (furthest, place)
    ]
    return f"{place}: {'; or '.join(dict.fromkeys(messages)).removeprefix('Value error, ')}."


class Request(BaseModel):
    """A misspelt field is an error, because a filter would otherwise be dropped in silence."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Filtered(Request):
    k: Count = Field(10, description="How many answers to give.")
    where: ByName[Condition] | None = Field(
        None,
        description="Conditions on the answers' attributes and numeric columns.",
        examples=[{"category": ["tea"], "price": {"max": 20}}],
    )
    candidates: Ids | None = Field(None, description="Only these nodes may be answers.")
    exclude: Ids | None = Field(None, description="These nodes may not be answers.")
    at_most: ByName[Count] | None = Field(
        None, description="For each attribute, how many answers may share one of its values."
    )

    def filters(self) -> Filters:
        return Filters(
            where=self.where, candidates=self.candidates, exclude=self.exclude, at_most=self.at_most
        )


class AboutLinks(Request):
    relation: Name | Annotated[list[Name], Field(min_length=1, max_length=3)] | None = Field(
        None, description="A name, `[src, dst]` or `[src, name, dst]`. By default, the server's."
    )
    strict: bool = Field(False, description="Refuse unknown ids, instead of passing over them.")


class Asker(AboutLinks):
    """Who asks: a user, a history, a text, or any mix of them."""

    user: Id | None = Field(None, alias="for", description="The id or name of a user.")
    history: Events[Id] | ByName[Events[Id]] | None = Field(
        None, description="Items, oldest first; or such a list for each of some relations."
    )
    weights: Events[float] | ByName[Events[float]] | None = Field(
        None, description="Ratings or counts, in the layout of `history`."
    )
    text: Text | None = Field(None, description="A query, for a model that reads text.")

    @model_validator(mode="after")
    def _says_who(self) -> Self:
        if self.user is None and self.history is None and self.text is None:
            raise ValueError('Give "for", "history" or "text"')
        return self


class RecommendRequest(Filtered, Asker):
    keep_seen: bool = Field(False, description="Whether the asker's own items may be answers.")


class ExplainRequest(Asker):
    item: Id
    k: Count = Field(5, description="How many reasons to list.")


class ScoreRequest(AboutLinks):
    users: Id | Events[Id] = Field(alias="for", description="One user, or one for each item.")
    items: Ids


class AboutNode(Request):
    """A node of the graph, or a new text with the nodes that it is linked to."""

    node: Id | None = Field(None, alias="for", description="The id or name of a node.")
    type: Name | None = Field(None, description="Unless `for` has it, the model's first type.")
    text: Text | None = Field(None, description="In place of `for`, if the model reads text.")
    neighbours: ByName[Events[Id]] | None = Field(None, description="The text's, by node type.")

    @model_validator(mode="after")
    def _says_what(self) -> Self:
        if (self.node is None) == (self.text is None):
            raise ValueError('Give either "for" or "text"')
        if self.neighbours is not None and self.text is None:
            raise ValueError('"neighbours" are those of a "text"')
        return self


class SimilarRequest(Filtered, AboutNode):
    among: Name | None = Field(None, description="The answers' type. By default, the node's own.")
    strict: bool = Field(False, description="Refuse unknown `candidates` and `exclude`.")


class LabelsRequest(AboutNode):
    pass


class Item(BaseModel):
    id: str
    name: str = Field(description="The id stands in for a missing name.")
    score: float


class Items(BaseModel):
    items: list[Item] = Field(description="The best first.")
    fallback: bool = Field(description="Whether these are merely the popular items.")
    skipped: list[str] = Field(description="The ids in the request that name no node.")


class Scores(BaseModel):
    scores: list[float | None] = Field(
        description="Null where an id is unknown, or where nothing speaks for the pair."
    )


class Reason(BaseModel):
    path: str = Field(description="The way that leads to the item.")
    score: float
    node_type: str | None
    id: str | None = Field(description="The asker's own node that the way starts from.")
    name: str | None
    in_common: list[str] = Field(description="What that node shares with the item.")


class Explanation(BaseModel):
    score: float | None = Field(description="Null where nothing speaks for the item.")
    additive: bool = Field(description="Whether `reasons` and `rest` add up to the score.")
    reasons: list[Reason]
    rest: float
    fallback: bool
    skipped: list[str]


class Labels(BaseModel):
    labels: list[str] = Field(description="One, unless nodes may have several or none.")
    probabilities: dict[str, float] = Field(description="Empty if the model can say nothing.")


class Health(BaseModel):
    status: Literal["ok", "stale"] = Field(
        description="`stale`: the run folder cannot be loaded, and an earlier model answers."
    )
    version: str = Field(description="It changes with every save of the model.")
    problem: str | None


class Problem(BaseModel):
    detail: str = Field(description="The cause, and the remedy.")
