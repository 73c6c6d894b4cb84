import sys

from pgl_hin.cli import program

program(["sweep", *sys.argv[1:]])
