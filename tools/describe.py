import sys

from pgl_hin.cli import program

program(["describe", *sys.argv[1:]])
