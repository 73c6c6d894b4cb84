import sys

from pgl_hin.cli import main

sys.exit(main(["sweep", *sys.argv[1:]]))
