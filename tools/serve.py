import sys

from pgl_hin.cli import main

sys.exit(main(["serve", *sys.argv[1:]]))
