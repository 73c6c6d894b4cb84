import sys

from pgl_hin.cli import program

program(["update", *sys.argv[1:]])
