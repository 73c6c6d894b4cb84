# The public names. A line here also registers a model under its `name`.
from .embedding.attrhin2vec import AttrHIN2Vec as AttrHIN2Vec
from .embedding.corpus_model import CorpusSkipGram as CorpusSkipGram
from .embedding.line import LINE as LINE
from .embedding.line import PTE as PTE
from .embedding.netmf import NetMF as NetMF
from .embedding.walk_models import DeepWalk as DeepWalk
from .embedding.walk_models import MetaPath2Vec as MetaPath2Vec
from .embedding.walk_models import Node2Vec as Node2Vec
from .errors import InputError as InputError
from .evaluation import evaluate as evaluate
from .evaluation import evaluate_links as evaluate_links
from .evaluation import hold_out as hold_out
from .exporting import export as export
from .graph import HeteroGraph as HeteroGraph
from .graph import MetaPath as MetaPath
from .io import read_graph as read_graph
from .mining.choosing import candidate_paths as candidate_paths
from .mining.gnetmine import GNetMine as GNetMine
from .mining.netclus import NetClus as NetClus
from .mining.pagerank import PersonalisedPageRank as PersonalisedPageRank
from .mining.path_similarity import PairwiseRandomWalk as PairwiseRandomWalk
from .mining.path_similarity import PathRandomWalk as PathRandomWalk
from .mining.path_similarity import PathSim as PathSim
from .mining.pathselclus import PathSelClus as PathSelClus
from .mining.rankclus import RankClus as RankClus
from .mining.simrank import SimRank as SimRank
from .models import Checkpoints as Checkpoints
from .neural.erniesage import ERNIESage as ERNIESage
from .neural.erniesage import ERNIESageClassifier as ERNIESageClassifier
from .neural.unimp import UniMP as UniMP
from .recommend import Recommender as Recommender
from .registry import load as load
from .sampling.walks import walk as walk

__version__: str
__all__: list[str]
