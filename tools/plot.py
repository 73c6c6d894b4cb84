import sys

from pgl_hin.cli import main

sys.exit(main(["plot", *sys.argv[1:]]))
