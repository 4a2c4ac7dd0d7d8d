from shardflight.cli import main

main()
