"""Finds system fonts for the characters that Matplotlib's own font lacks, such as Chinese ones."""

from collections.abc import Iterable
from pathlib import Path

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from pgl_hin.core.log import report_once

_BUNDLED = "DejaVu Sans"
_PREFERRED = (
    "notosanscjk-regular",
    "sourcehansans",
    "wqy-",
    "pingfang",
    "hiragino sans gb",
    "applesdgothicneo",
    "msyh.",
    "malgun.",
)
"""How the file names of the plain CJK fonts of Linux, macOS and Windows begin."""


def families_for(texts: Iterable[str]) -> list[str]:
    """Font families that together can draw the texts. A notice says what to install if none can."""
    characters = {character for text in texts for character in text if character.isprintable()}
    missing = characters - _covered(characters, font_manager.findfont(_BUNDLED))
    families = [_BUNDLED]
    # Matplotlib's own list is a cache, which would not show a font that has just been installed.
    for path in _system_fonts() if missing else ():
        if covered := _covered(missing, path):
            font_manager.fontManager.addfont(path)
            families.append(font_manager.FontProperties(fname=path).get_name())
            missing -= covered
        if not missing:
            break
    if missing:
        report_once(
            f"No installed font has the characters {' '.join(sorted(missing)[:5])}, so the plot "
            "shows boxes for them. For Chinese, Japanese and Korean, install Noto Sans CJK (on "
            "Debian and Ubuntu: apt install fonts-noto-cjk) and plot again."
        )
    return families


def _system_fonts() -> list[str]:
    """The preferred ones come first. macOS's LastResort has only a placeholder for each script."""
    names = {path: Path(path).name.lower() for path in font_manager.findSystemFonts()}
    paths = [path for path in names if not names[path].startswith("lastresort")]
    return sorted(paths, key=lambda path: (not names[path].startswith(_PREFERRED), path))


def _covered(characters: set[str], path: str) -> set[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # one damaged font must not stop the plot
        return set()
    return {c for c in characters if font.scalable and font.get_char_index(ord(c))}
