from pgl_hin.cli import program

program()
