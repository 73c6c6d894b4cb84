import sys

from pgl_hin.cli import program

program(["export", *sys.argv[1:]])
