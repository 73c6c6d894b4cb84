import sys

from pgl_hin.cli import program

program(["walk", *sys.argv[1:]])
