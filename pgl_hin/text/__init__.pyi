from .cache import forget_texts as forget_texts
from .languages import default_backbone as default_backbone
from .vectors import TextVectors as TextVectors
