import sys

from pgl_hin.cli import main

sys.exit(main(["train", *sys.argv[1:]]))
