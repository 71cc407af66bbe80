from bayesad.cli import main

main()
