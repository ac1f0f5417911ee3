from ptoc.cli import main

main()
