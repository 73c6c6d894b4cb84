import sys

from pgl_hin.cli import program

program(["serve", *sys.argv[1:]])
