"""Tables and known layouts in; walk corpora out."""

import lazy_loader

# A command that only writes text, such as `infer`, must not wait for every reader to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
