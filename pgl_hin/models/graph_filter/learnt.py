"""What is too slow to compute again when a filter is loaded, and so is kept in its run folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from pgl_hin.core import storage
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.routes import SPECTRAL, Routes

_NAMES = "learnt.json"


@dataclass(frozen=True)
class Learnt:
    """These are the attributes of the same names of `Routes`."""

    spectra: dict[str, tuple[np.ndarray, np.ndarray]]
    nearest: dict[str, sparse.csr_array]

    @classmethod
    def of(cls, routes: Routes, paths: Sequence[FilterPath]) -> "Learnt":
        steps = {path.step for path in paths}
        spectra = {
            name: spectrum
            for name, spectrum in routes.spectra.items()
            if any(kind + name in steps for kind in SPECTRAL)
        }
        return cls(spectra, dict(routes.nearest))

    def give_to(self, routes: Routes) -> None:
        routes.spectra, routes.nearest = dict(self.spectra), dict(self.nearest)

    def write(self, folder: Path, width: int) -> None:
        """Only the first `width` singular vectors are written."""
        for number, (values, vectors) in enumerate(self.spectra.values()):
            np.save(folder / f"singular_values{number}.npy", values[:width])
            np.save(folder / f"singular_vectors{number}.npy", vectors[:, :width])
        for number, matrix in enumerate(self.nearest.values()):
            sparse.save_npz(folder / f"nearest{number}.npz", matrix, compressed=False)
        names = {"spectra": list(self.spectra), "nearest": list(self.nearest)}
        storage.write_json(folder / _NAMES, names)

    @classmethod
    def read(cls, folder: Path, items: int) -> "Learnt":
        names, learnt = storage.read_json(folder / _NAMES), cls({}, {})
        for number, name in enumerate(names["spectra"]):
            values = storage.map_array(folder / f"singular_values{number}.npy")
            vectors = storage.map_array(folder / f"singular_vectors{number}.npy")
            if len(vectors) != items:
                raise ValueError(f"the spectrum of {name} does not fit the nodes")
            learnt.spectra[name] = values, vectors
        for number, name in enumerate(names["nearest"]):
            matrix = sparse.csr_array(sparse.load_npz(folder / f"nearest{number}.npz"))
            matrix.check_format()
            if matrix.shape != (items, items):
                raise ValueError(f"the neighbours by {name} do not fit the nodes")
            learnt.nearest[name] = matrix
        return learnt
