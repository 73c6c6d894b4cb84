"""The peer of serve.py: a plain FastAPI handler around `implicit`'s `recommend`.

uvicorn imports this file. $PEER_FOLDER holds the factors and the edges.
"""

import os
from pathlib import Path

import numpy as np
from fastapi import FastAPI
from implicit.cpu.als import AlternatingLeastSquares
from pydantic import BaseModel, Field
from scipy import sparse

folder = Path(os.environ["PEER_FOLDER"])
seen = sparse.csr_matrix(sparse.load_npz(folder / "seen.npz"))
user_ids, item_ids = (np.load(folder / f"{name}_ids.npy").tolist() for name in ("user", "item"))
row_of = {user: row for row, user in enumerate(user_ids)}
model = AlternatingLeastSquares(num_threads=1)
model.user_factors, model.item_factors = np.load(folder / "user.npy"), np.load(folder / "item.npy")


class Request(BaseModel):
    user: str = Field(alias="for")
    k: int = 10


class Item(BaseModel):
    id: str
    score: float


class Answer(BaseModel):
    items: list[Item]


def recommend(request: Request) -> Answer:
    row = row_of[request.user]
    rows, scores = model.recommend(row, seen[row], N=request.k)
    pairs = zip(rows.tolist(), scores.tolist(), strict=True)
    return {"items": [{"id": item_ids[item], "score": score} for item, score in pairs]}


async def recommend_on_the_loop(request: Request) -> Answer:
    return recommend(request)


app = FastAPI()
app.post("/recommend")(recommend_on_the_loop if os.environ["PEER_ASYNC"] == "1" else recommend)
