import sys

from pgl_hin.cli import program

program(["train", *sys.argv[1:]])
