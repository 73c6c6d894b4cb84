import sys

from pgl_hin.cli import program

program(["eval", *sys.argv[1:]])
