from .erniesage import ERNIESageEdge as ERNIESageEdge
from .erniesage import ERNIESageNeighbour as ERNIESageNeighbour
from .erniesage import ERNIESageNode as ERNIESageNode
from .skipgram import SkipGramLayer as SkipGramLayer
from .text_encoder import TextEncoder as TextEncoder
from .transformer_conv import TransformerConv as TransformerConv
