import sys

from pgl_hin.cli import main

sys.exit(main(["walk", *sys.argv[1:]]))
