from ulpwatch.cli import main

main()
