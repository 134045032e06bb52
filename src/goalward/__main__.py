from goalward.cli import main

main()
