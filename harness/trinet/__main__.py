from trinet.cli.main import program

program()
