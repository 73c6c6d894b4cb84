import sys

from pgl_hin.cli import program

program(["export-model", *sys.argv[1:]])
