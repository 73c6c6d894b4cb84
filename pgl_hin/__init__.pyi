# The public names. A line here also registers a model under its `name`.
from .base import Checkpoints as Checkpoints
from .base.registry import load as load
from .core.errors import BadInputError as BadInputError
from .core.errors import DamagedFolderError as DamagedFolderError
from .core.errors import DivergenceError as DivergenceError
from .core.errors import InputError as InputError
from .core.errors import RankLostError as RankLostError
from .evaluation import evaluate as evaluate
from .evaluation import evaluate_links as evaluate_links
from .evaluation import hold_out as hold_out
from .evaluation.meta_paths import candidate_paths as candidate_paths
from .graph import HeteroGraph as HeteroGraph
from .graph import MetaPath as MetaPath
from .io import read_graph as read_graph
from .models.clustering.netclus import NetClus as NetClus
from .models.clustering.pathselclus import PathSelClus as PathSelClus
from .models.clustering.rankclus import RankClus as RankClus
from .models.erniesage.model import ERNIESage as ERNIESage
from .models.erniesage.model import ERNIESageClassifier as ERNIESageClassifier
from .models.gnetmine import GNetMine as GNetMine
from .models.netmf import NetMF as NetMF
from .models.similarity.pagerank import PersonalisedPageRank as PersonalisedPageRank
from .models.similarity.path_similarity import PairwiseRandomWalk as PairwiseRandomWalk
from .models.similarity.path_similarity import PathRandomWalk as PathRandomWalk
from .models.similarity.path_similarity import PathSim as PathSim
from .models.similarity.simrank import SimRank as SimRank
from .models.skipgram.attrhin2vec import AttrHIN2Vec as AttrHIN2Vec
from .models.skipgram.corpus_model import CorpusSkipGram as CorpusSkipGram
from .models.skipgram.line import LINE as LINE
from .models.skipgram.line import PTE as PTE
from .models.skipgram.walk_models import DeepWalk as DeepWalk
from .models.skipgram.walk_models import MetaPath2Vec as MetaPath2Vec
from .models.skipgram.walk_models import Node2Vec as Node2Vec
from .models.unimp.model import UniMP as UniMP
from .sampling.walks import walk as walk
from .serving import Recommender as Recommender
from .serving.exporting import export as export

__version__: str
__all__: list[str]
