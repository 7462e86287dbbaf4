from sparkcm.cli import main

main()
