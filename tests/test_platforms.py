"""What depends on the machine: fonts, a GPU beside a CPU Paddle, and Windows' files."""

import os
import stat
from types import SimpleNamespace

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

import pgl_hin as hin
from pgl_hin.cli import doctor, main
from pgl_hin.core import gpus, storage
from pgl_hin.core.log import report_once
from pgl_hin.evaluation import plots


@pytest.fixture(autouse=True)
def nothing_reported_yet():
    report_once.cache_clear()


def write_font(path, character):
    """A font with one character, which is a black triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((0, 900))
    pen.lineTo((900, 0))
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "one"])
    builder.setupCharacterMap({ord(character): "one"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "one": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "one": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": "Triangles", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def test_a_plot_asks_for_a_font_and_uses_it_once_it_is_there(write, tmp_path, monkeypatch, capsys):
    installed = [str(write("damaged.ttf", "no font"))]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: installed)

    def plotted(value):
        with plots.style():
            figure = plots.plot_sensitivity({"key": [value]}, np.ones(1), "score")
            plots.save(figure, tmp_path / "plot.png")
        return (tmp_path / "plot.png").read_bytes(), capsys.readouterr().err

    assert plotted("téa")[1] == ""
    boxes, notice = plotted("茶")
    assert "茶" in notice
    assert "fonts-noto-cjk" in notice
    report_once.cache_clear()
    installed.append(write_font(tmp_path / "new.ttf", "茶"))
    picture, notice = plotted("茶")
    assert picture != boxes
    assert notice == ""


def test_a_cpu_paddle_beside_a_gpu_is_pointed_out(write, tmp_path, monkeypatch, capsys):
    import paddle

    from pgl_hin.nn import devices

    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: False)
    monkeypatch.setattr(gpus, "_DRIVER_FILES", [tmp_path / "driver"])
    assert (devices.choose("auto"), capsys.readouterr().err) == ("cpu", "")
    write("driver", "")
    assert (devices.choose("cpu"), capsys.readouterr().err) == ("cpu", "")
    assert devices.choose("auto") == devices.choose("auto") == "cpu"
    assert capsys.readouterr().err.count("Paddle is the CPU build.") == 1
    with pytest.raises(hin.BadInputError, match="Paddle is the CPU build"):
        devices.choose("gpu")
    assert gpus.idle_gpu_advice(paddle_has_cuda=True) is None

    write("site/paddlepaddle_gpu-3.3.1.dist-info/METADATA", "Name: paddlepaddle-gpu\nVersion: 3\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(doctor, "CHECKS", [c for c in doctor.CHECKS if c.package == "paddlepaddle"])
    assert main(["doctor"]) == 0
    assert "has overwritten paddlepaddle-gpu" in capsys.readouterr().out


def test_a_save_flushes_only_what_windows_allows(academic, tmp_path, monkeypatch):
    flushed = []

    def fsync(descriptor):
        assert stat.S_ISREG(os.fstat(descriptor).st_mode)
        os.write(descriptor, b"")  # this fails on a descriptor that is only for reading
        flushed.append(descriptor)

    monkeypatch.setattr(storage, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os, "fsync", fsync)
    academic.save(tmp_path)
    assert flushed
    assert hin.load(tmp_path).digest() == academic.digest()
