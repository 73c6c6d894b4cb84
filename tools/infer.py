import sys

from pgl_hin.cli import program

program(["infer", *sys.argv[1:]])
