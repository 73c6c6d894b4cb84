import sys

from pgl_hin.cli import main

sys.exit(main(["eval", *sys.argv[1:]]))
