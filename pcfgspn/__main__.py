from pcfgspn.cli.main import main

main()
