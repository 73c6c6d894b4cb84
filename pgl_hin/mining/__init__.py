"""Methods that work on the graph's matrices, without training."""

from pgl_hin.mining.gnetmine import GNetMine
from pgl_hin.mining.netclus import NetClus
from pgl_hin.mining.pagerank import PersonalisedPageRank
from pgl_hin.mining.path_similarity import PairwiseRandomWalk, PathRandomWalk, PathSim
from pgl_hin.mining.pathselclus import PathSelClus
from pgl_hin.mining.rankclus import RankClus
from pgl_hin.mining.simrank import SimRank

__all__ = [
    "GNetMine",
    "NetClus",
    "PairwiseRandomWalk",
    "PathRandomWalk",
    "PathSelClus",
    "PathSim",
    "PersonalisedPageRank",
    "RankClus",
    "SimRank",
]
