import sys

from pgl_hin.cli import program

program(["plot", *sys.argv[1:]])
